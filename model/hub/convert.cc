#include "model/hub/convert.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <limits>
#include <system_error>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/machine.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/quant/quantize.h"
#include "model/gguf/writer.h"
#include "model/hub/checkpoint_config.h"
#include "model/hub/encoder_map.h"
#include "model/hub/json.h"
#include "model/hub/safetensors.h"
#include "model/hub/tensor_map.h"
#include "model/hub/text_metadata.h"

namespace motley {
namespace {

namespace fs = std::filesystem;
using hub::MappedTensor;
using hub::Precision;

struct Recipe {
  const char* name;
  uint32_t file_type;  // GGUF's label for it.
  TensorType ordinary;
  TensorType sensitive;
  const char* for_encoder = "f16";  // It is small, and suffers from rounding.
};

constexpr Recipe kRecipes[] = {
    {"f32", 0, TensorType::kF32, TensorType::kF32, "f32"},
    {"f16", 1, TensorType::kF16, TensorType::kF16},
    {"bf16", 32, TensorType::kBF16, TensorType::kBF16, "bf16"},
    {"q8_0", 7, TensorType::kQ8_0, TensorType::kQ8_0},
    {"q4_k_m", 15, TensorType::kQ4_K, TensorType::kQ6_K},
};

absl::StatusOr<Recipe> RecipeNamed(absl::string_view name) {
  for (const Recipe& recipe : kRecipes) {
    if (absl::EqualsIgnoreCase(name, recipe.name)) return recipe;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "cannot convert to %s. Choose one of %s.", hub::Quoted(name),
      absl::StrJoin(ConversionTypes(), ", ")));
}

TensorType WantedType(const MappedTensor& tensor, const Recipe& recipe) {
  if (tensor.precision == Precision::kExact) return TensorType::kF32;
  return tensor.precision == Precision::kSensitive ? recipe.sensitive
                                                   : recipe.ordinary;
}

// A row must be a whole number of blocks.
TensorType FittingType(TensorType wanted, int64_t columns) {
  for (const TensorType type : {wanted, TensorType::kQ8_0}) {
    if (columns % InfoOf(type).block_weights == 0) return type;
  }
  return TensorType::kF16;
}

// Encodes rows from `first` on until `out` is full. Returns false if a weight
// is not a number that `type` can hold.
bool EncodeRows(const MappedTensor& tensor, TensorType type, int64_t first,
                std::span<std::byte> out, int threads) {
  // The quantised types have F16 scales, and no trained weight comes near this.
  const float limit = type == TensorType::kF32 || type == TensorType::kBF16
                          ? std::numeric_limits<float>::max()
                          : 65504;
  const int64_t row_bytes = BytesOf(type, tensor.shape[0]);
  const int64_t rows = std::ssize(out) / row_bytes;
  std::atomic<bool> in_range = true;
  const auto encode_share = [&](int share) {
    std::vector<float> row(tensor.shape[0]);
    for (int64_t i = rows * share / threads; i < rows * (share + 1) / threads;
         ++i) {
      tensor.ReadRow(first + i, row);
      if (!std::ranges::all_of(row,
                               [&](float w) { return std::abs(w) <= limit; })) {
        in_range = false;
        return;
      }
      Quantize(type, row, &out[i * row_bytes]);
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < threads; ++i) helpers.emplace_back(encode_share, i);
    encode_share(0);
  }
  return in_range;
}

// Sends `tensor` to `sink`, a few megabytes for each thread at a time.
absl::Status Encode(const MappedTensor& tensor, TensorType type, int threads,
                    const ByteSink& sink) {
  const int64_t batch_rows = threads * DivideRoundingUp(kMiB, tensor.shape[0]);
  std::vector<std::byte> bytes;
  for (int64_t first = 0; first < tensor.rows(); first += batch_rows) {
    const int64_t rows = std::min(batch_rows, tensor.rows() - first);
    bytes.resize(BytesOf(type, rows * tensor.shape[0]));
    if (!EncodeRows(tensor, type, first, bytes,
                    static_cast<int>(std::min<int64_t>(threads, rows)))) {
      return absl::DataLossError(absl::StrFormat(
          "the checkpoint's weights for %s are NaN, infinite or too large for "
          "%s. Download it again, or convert it to bf16.",
          tensor.name, InfoOf(type).name));
    }
    for (int64_t m = first / tensor.rows_per_matrix();
         m * tensor.rows_per_matrix() < first + rows; ++m) {
      DropFilePages(tensor.matrices[m].data);
    }
    RETURN_IF_ERROR(
        sink({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  }
  return absl::OkStatus();
}

// Also right for "." and for a path that ends in a slash.
std::string NameOfFolder(const std::string& directory) {
  std::error_code ignored;
  return (fs::absolute(directory, ignored) / "")
      .lexically_normal()
      .parent_path()
      .filename();
}

// Keeps a slip in the output's name from costing a file, or from hiding one of
// the checkpoint's.
absl::Status CheckOutput(const std::string& path) {
  if (path.ends_with(".safetensors") || path.ends_with(".json")) {
    return absl::InvalidArgumentError(
        path +
        " is the name of a checkpoint's file. End the output's name in .gguf.");
  }
  std::error_code ignored;  // Writing will find any other fault.
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const MappedMemory old, MappedMemory::OfFile(path));
  if (absl::StartsWith(old.text(), "GGUF")) return absl::OkStatus();
  return absl::InvalidArgumentError(
      path +
      " exists and is not a GGUF file, so it was left alone. Give -o another "
      "name, or delete the file.");
}

absl::Status WriteModel(const std::vector<MappedTensor>& tensors,
                        const Recipe& recipe, const std::string& path,
                        const Reporter& reporter, GgufWriter& writer) {
  const int threads = ThisMachine().cores;
  const std::string file = fs::path(path).filename();
  Progress progress = {.action = "Converting", .file = file};
  int misfits = 0;
  for (const MappedTensor& tensor : tensors) {
    const TensorType wanted = WantedType(tensor, recipe);
    const TensorType type = FittingType(wanted, tensor.shape[0]);
    if (type != wanted) ++misfits;
    progress.total_bytes += BytesOf(type, tensor.rows() * tensor.shape[0]);
    writer.AddTensor(
        tensor.name, type, tensor.shape, [&, type](const ByteSink& sink) {
          return Encode(tensor, type, threads, [&](absl::string_view bytes) {
            progress.done_bytes += std::ssize(bytes);
            reporter.progress(progress);
            RETURN_IF_ERROR(reporter.GoOn());
            return sink(bytes);
          });
        });
  }
  if (misfits > 0) {
    reporter.notice(absl::StrFormat(
        "%d tensors keep more bits than %s has, since their rows are not a "
        "multiple of %d.",
        misfits, recipe.name, InfoOf(recipe.ordinary).block_weights));
  }
  writer.SetUint32("general.file_type", recipe.file_type);
  writer.SetUint32("general.quantization_version", 2);
  return writer.Write(path);
}

// Encodes the block once in advance, since a bad weight that showed only while
// writing would cost the whole file.
absl::StatusOr<std::vector<MappedTensor>> SoundDrafter(
    const hub::CheckpointConfig& config, const hub::SafeTensors& tensors,
    const Recipe& recipe) {
  ASSIGN_OR_RETURN(auto drafter, hub::MapDrafter(config, tensors));
  const int threads = ThisMachine().cores;
  for (const MappedTensor& tensor : drafter) {
    RETURN_IF_ERROR(
        Encode(tensor, FittingType(WantedType(tensor, recipe), tensor.shape[0]),
               threads, [](absl::string_view) { return absl::OkStatus(); }));
  }
  return drafter;
}

// Returns whether there is a block, and it was added to `mapped`.
bool AddDrafter(const hub::CheckpointConfig& config,
                const hub::SafeTensors& tensors, const Recipe& recipe,
                const Reporter& reporter, std::vector<MappedTensor>& mapped) {
  if (hub::RootOf(hub::CheckpointPart::kDrafter, tensors).empty()) return false;
  const auto drafter = SoundDrafter(config, tensors, recipe);
  if (!drafter.ok()) {
    reporter.notice(absl::StrCat("Leaving out the MTP block: ",
                                 drafter.status().message()));
    return false;
  }
  mapped.insert(mapped.end(), drafter->begin(), drafter->end());
  return true;
}

// Returns the path of the file, which it puts beside `model`.
absl::StatusOr<std::string> ConvertEncoder(const ConvertOptions& options,
                                           const hub::CheckpointConfig& config,
                                           const hub::SafeTensors& tensors,
                                           const Recipe& recipe,
                                           const fs::path& model,
                                           GgufWriter writer) {
  const std::string name = model.filename();
  std::string path =
      model.parent_path() /
      absl::StrCat("mmproj-", absl::StripSuffix(name, ".gguf"), ".gguf");
  RETURN_IF_ERROR(CheckOutput(path));
  ASSIGN_OR_RETURN(const auto mapped,
                   hub::MapEncoder(options.directory, config, tensors, writer));
  ASSIGN_OR_RETURN(const Recipe own, RecipeNamed(recipe.for_encoder));
  RETURN_IF_ERROR(WriteModel(mapped, own, path, options.reporter, writer));
  return path;
}

}  // namespace

absl::StatusOr<ConvertedModel> ConvertModel(const ConvertOptions& options) {
  const std::string& directory = options.directory;
  ASSIGN_OR_RETURN(const Recipe recipe, RecipeNamed(options.type));
  const std::string folder = NameOfFolder(directory);
  std::string path = options.output;
  if (path.empty()) {
    path =
        fs::path(directory) / absl::StrCat(folder, "-", recipe.name, ".gguf");
  }
  RETURN_IF_ERROR(CheckOutput(path));
  ASSIGN_OR_RETURN(const auto config, hub::ReadConfig(directory));
  ASSIGN_OR_RETURN(const auto checkpoint, hub::OpenCheckpoint(directory));
  auto tensors = hub::MapTensors(config, checkpoint.tensors);
  RETURN_IF_ERROR(WithContext(tensors.status(), directory));
  const bool with_drafter = AddDrafter(config, checkpoint.tensors, recipe,
                                       options.reporter, *tensors);

  GgufWriter named;
  named.SetString("general.name", options.name.empty() ? folder : options.name);
  GgufWriter writer = named;
  hub::WriteConfig(config, with_drafter, writer);
  RETURN_IF_ERROR(hub::WriteTextMetadata(directory, config.vocabulary, writer));
  if (const std::vector<float>& divisors = config.rope.divisors;
      !divisors.empty()) {
    writer.AddWeights("rope_freqs.weight", TensorType::kF32,
                      {std::ssize(divisors)}, divisors);
  }
  RETURN_IF_ERROR(WriteModel(*tensors, recipe, path, options.reporter, writer));

  if (!config.has_encoder &&
      hub::RootOf(hub::CheckpointPart::kEncoder, checkpoint.tensors).empty()) {
    return ConvertedModel{path};
  }
  const absl::StatusOr<std::string> encoder =
      ConvertEncoder(options, config, checkpoint.tensors, recipe, path, named);
  // A full disk is no fault of the encoder's, and trying again would mend it.
  if (absl::IsResourceExhausted(encoder.status()) ||
      absl::IsCancelled(encoder.status())) {
    return encoder.status();
  }
  if (!encoder.ok()) {
    options.reporter.notice(absl::StrCat("Leaving out the image encoder: ",
                                         encoder.status().message()));
  }
  return ConvertedModel{path, encoder.value_or("")};
}

std::vector<std::string> ConversionTypes() {
  std::vector<std::string> names;
  for (const Recipe& recipe : kRecipes) names.emplace_back(recipe.name);
  return names;
}

absl::Status CheckConvertible(const std::string& directory) {
  ASSIGN_OR_RETURN(const auto config, hub::ReadConfig(directory));
  GgufWriter unused;
  return hub::WriteTextMetadata(directory, config.vocabulary, unused);
}

}  // namespace motley

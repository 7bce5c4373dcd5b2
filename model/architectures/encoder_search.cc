#include "model/architectures/encoder_search.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace motley {
namespace {

namespace fs = std::filesystem;

absl::Status CheckTakesImages(const ModelSpec& model) {
  if (TakesImages(model.architecture)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat(
      "a %s model takes only text. Use a qwen35 or qwen35moe model with its "
      "image encoder (--mmproj FILE).",
      model.architecture));
}

// In the order of their names.
std::vector<fs::path> CandidatesBeside(const fs::path& model) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(
           model.has_parent_path() ? model.parent_path() : ".", error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (IsEncoderName(name.string()) && name != model.filename()) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

// Without those for a type of weights, which tell nothing about whose they are.
std::vector<std::string> WordsOf(const fs::path& path) {
  constexpr absl::string_view kTypes[] = {"", "0", "bf16", "f16", "f32", "q8"};
  std::string name = absl::AsciiStrToLower(path.stem().string());
  // A dot parts words too, but not a version's digits.
  for (size_t i = 0; i + 1 < name.size(); ++i) {
    if (name[i] == '.' && !absl::ascii_isdigit(name[i + 1])) name[i] = ' ';
  }
  std::vector<std::string> words = absl::StrSplit(name, absl::ByAnyChar("-_ "));
  std::erase_if(words, [&](const std::string& word) {
    return absl::c_linear_search(kTypes, word);
  });
  return words;
}

// More is better: words of the model's name, then few others, then F16.
std::tuple<int64_t, int64_t, bool> Merit(const FoundEncoder& encoder,
                                         const fs::path& model) {
  const std::vector<std::string> theirs = WordsOf(model);
  const auto is_shared = [&](const std::string& word) {
    return absl::c_linear_search(theirs, word);
  };
  const std::vector<std::string> own = WordsOf(encoder.file.path());
  const int64_t shared = std::ranges::count_if(own, is_shared);
  return {shared, shared - std::ssize(own),
          encoder.spec.merger.up.weight.type == TensorType::kF16};
}

}  // namespace

bool TakesImages(absl::string_view architecture) {
  return absl::StartsWith(architecture, "qwen35");
}

bool IsEncoderName(absl::string_view name) {
  return !absl::StartsWith(name, ".") &&
         absl::EndsWithIgnoreCase(name, ".gguf") &&
         absl::StrContains(absl::AsciiStrToLower(name), "mmproj");
}

absl::StatusOr<FoundEncoder> OpenEncoder(const std::string& path,
                                         const ModelSpec& model) {
  ASSIGN_OR_RETURN(GgufFile file, GgufFile::Open(path));
  ASSIGN_OR_RETURN(EncoderSpec spec, ReadEncoderSpec(file));
  RETURN_IF_ERROR(CheckTakesImages(model));
  if (spec.output_width() != model.width()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is for a model of width %d, and this one's is %d. Pass --mmproj "
        "with the file that was published with the model.",
        path, spec.output_width(), model.width()));
  }
  return FoundEncoder{std::move(file), std::move(spec)};
}

absl::StatusOr<FoundEncoder> FindEncoder(const GgufFile& file,
                                         const ModelSpec& model) {
  RETURN_IF_ERROR(CheckTakesImages(model));
  if (HoldsEncoder(file)) return OpenEncoder(file.path(), model);

  std::optional<FoundEncoder> best;
  std::string passed_over;
  for (const fs::path& path : CandidatesBeside(file.path())) {
    absl::StatusOr<FoundEncoder> found = OpenEncoder(path, model);
    if (!found.ok()) {
      passed_over =
          absl::StrCat(" One was passed over: ", found.status().message());
    } else if (!best ||
               Merit(*found, file.path()) > Merit(*best, file.path())) {
      best = *std::move(found);
    }
  }
  if (best) return *std::move(best);
  return absl::NotFoundError(
      "the model has no image encoder. Start the server with --mmproj FILE, or "
      "put that file beside the model." +
      passed_over);
}

}  // namespace motley

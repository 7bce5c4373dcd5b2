#include "cli/model_check.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <optional>
#include <system_error>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/machine.h"
#include "base/status.h"
#include "base/units.h"
#include "model/gguf/gguf_file.h"
#include "model/gguf/printable.h"
#include "model/hub/shelf.h"
#include "model/hub/store.h"
#include "model/hub/store_files.h"

namespace motley {
namespace {

namespace fs = std::filesystem;

// A broken download leaves holes of at least this size, and training none.
constexpr size_t kLeastHoleBytes = 64 * kKiB;

// Whether the files agree with their store's hashes. Nothing if it has none.
absl::StatusOr<std::optional<bool>> MatchesHash(const GgufFile& file,
                                                const Reporter& reporter) {
  std::error_code absent;
  for (const ListedModel& listed : ListModels({})) {
    const auto name = hub::ParseModelName(listed.name);
    if (!name.ok() || !fs::equivalent(listed.path, file.path(), absent))
      continue;
    ASSIGN_OR_RETURN(const hub::Shelf shelf, hub::Shelf::For(*name));
    if (!shelf.Find(name->quant).ok()) continue;
    ASSIGN_OR_RETURN(const auto damaged,
                     shelf.DamagedFiles(name->quant, reporter));
    return damaged.empty();
  }
  // Ollama's store and Hugging Face's cache name a blob after its hash.
  std::optional<bool> matches;
  for (const std::string& path : file.part_paths()) {
    const std::string name = fs::canonical(path, absent).filename();
    const absl::string_view hash = absl::StripPrefix(name, "sha256-");
    if (hash.size() != 64 || !std::ranges::all_of(hash, absl::ascii_isxdigit)) {
      continue;
    }
    ASSIGN_OR_RETURN(const std::string actual, hub::Sha256Of(path, reporter));
    matches = matches.value_or(true) && actual == hash;
  }
  return matches;
}

bool HasHole(const GgufTensor& tensor) {
  // The rows of tokens that pad a vocabulary may be zeros, and so may a bias.
  const bool of_tokens =
      tensor.name == "token_embd.weight" || tensor.name == "output.weight";
  size_t zeros = 0;
  for (const std::byte byte : tensor.data) {
    if (byte != std::byte{0} && zeros >= kLeastHoleBytes) return true;
    zeros = byte == std::byte{0} ? zeros + 1 : 0;
  }
  if (zeros == tensor.data.size()) return tensor.shape.size() > 1;
  return !of_tokens && zeros >= kLeastHoleBytes;
}

bool IsFinite(const GgufTensor& tensor) {
  const TypeInfo& type = InfoOf(tensor.type);
  const size_t step = static_cast<size_t>(type.block_bytes) * 256;
  std::vector<float> values;
  for (size_t at = 0; at < tensor.data.size(); at += step) {
    const size_t bytes = std::min(step, tensor.data.size() - at);
    values.resize(bytes / type.block_bytes * type.block_weights);
    Dequantize(tensor.type, &tensor.data[at], values);
    if (!std::ranges::all_of(values,
                             [](float x) { return std::isfinite(x); })) {
      return false;
    }
  }
  return true;
}

// For each tensor, what is wrong with it, or null.
std::vector<const char*> FlawsOf(const std::vector<GgufTensor>& tensors) {
  std::vector<const char*> flaws(tensors.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < tensors.size(); i = next++) {
      if (HasHole(tensors[i])) flaws[i] = "a long run of zeros";
      if (!IsFinite(tensors[i])) flaws[i] = "weights that are NaN or infinite";
    }
  };
  std::vector<std::thread> threads(ThisMachine().cores);
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  return flaws;
}

}  // namespace

ModelCheck CheckModel(const std::string& path, const Reporter& reporter) {
  ModelCheck check;
  const auto add_problem = [&](absl::string_view text, const char* remedy) {
    check.findings.push_back(
        {Finding::kProblem, "Model", std::string(text), remedy});
  };
  constexpr char kFetchAgain[] =
      "The file is damaged. Pull, download or convert it again.";
  const absl::StatusOr<GgufFile> file = GgufFile::Open(path);
  if (!file.ok()) {
    add_problem(file.status().message(), "");
    return check;
  }
  const auto matches = MatchesHash(*file, reporter);
  if (!matches.ok()) {
    add_problem(matches.status().message(),
                "Check the disk, and `sudo dmesg`.");
    return check;
  }
  if (!matches->value_or(true)) {
    add_problem("Its SHA-256 is not the one in its store.", kFetchAgain);
  }

  const std::vector<GgufTensor>& tensors = file->tensors();
  for (const auto& tensor : tensors) check.weight_bytes += tensor.data.size();
  reporter.notice(
      absl::StrCat("Reading ", FormatBytes(check.weight_bytes), " of weights"));
  const std::vector<const char*> flaws = FlawsOf(tensors);
  const size_t first =
      std::ranges::find_if(flaws, [](auto flaw) { return flaw != nullptr; }) -
      flaws.begin();
  if (first < flaws.size()) {
    add_problem(
        absl::StrFormat("%s has %s; %d of %d tensors are affected.",
                        Printable(tensors[first].name), flaws[first],
                        flaws.size() - std::ranges::count(flaws, nullptr),
                        flaws.size()),
        kFetchAgain);
  }
  if (!check.findings.empty()) return check;
  check.findings.push_back(
      {Finding::kOk, "Model",
       absl::StrFormat("The header and all %d tensors look sound, %s.",
                       tensors.size(),
                       *matches ? "and the SHA-256 is the stored one"
                                : "but no store has a hash to compare")});
  return check;
}

}  // namespace motley

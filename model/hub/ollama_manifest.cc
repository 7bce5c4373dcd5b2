#include "model/hub/ollama_manifest.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace motley::hub {
namespace {

constexpr int kSchemaVersion = 2;
constexpr int64_t kMaxBlobBytes = int64_t{1} << 42;
constexpr size_t kMaxBlobs = 1 << 16;

absl::Status Damaged() {
  return absl::DataLossError("the manifest is damaged");
}

absl::StatusOr<OllamaBlob> ReadBlob(const Json& entry) {
  absl::string_view digest = entry["digest"].String();
  const int64_t bytes = entry["size"].Int().value_or(-1);
  if (!(absl::ConsumePrefix(&digest, "sha256:") ||
        absl::ConsumePrefix(&digest, "sha256-")) ||
      digest.size() != 64 || !absl::c_all_of(digest, absl::ascii_isxdigit) ||
      bytes < 0 || bytes > kMaxBlobBytes) {
    return Damaged();
  }
  absl::string_view kind = entry["mediaType"].String();
  if (!absl::ConsumePrefix(&kind, "application/vnd.ollama.image.")) kind = "";
  return OllamaBlob{std::string(kind), absl::AsciiStrToLower(digest), bytes};
}

}  // namespace

absl::StatusOr<std::vector<OllamaBlob>> ReadOllamaManifest(
    const Json& manifest) {
  const int64_t version = manifest["schemaVersion"].Int().value_or(0);
  if (version > kSchemaVersion) {
    return absl::UnimplementedError(absl::StrCat("the manifest is of version ",
                                                 version, ". Update motley."));
  }
  std::vector<Json> entries = manifest["layers"].Elements();
  if (version != kSchemaVersion || entries.size() > kMaxBlobs) return Damaged();
  if (!manifest["config"]["digest"].String().empty()) {
    entries.push_back(manifest["config"]);
  }
  std::vector<OllamaBlob> blobs;
  for (const Json& entry : entries) {
    ASSIGN_OR_RETURN(blobs.emplace_back(), ReadBlob(entry));
  }

  const auto count = [&](const char* kind) {
    return std::ranges::count(blobs, kind, &OllamaBlob::kind);
  };
  if (count("model") != 1) {
    return absl::UnimplementedError(
        "it is not one GGUF file; cloud and MLX models have none. Choose "
        "another tag.");
  }
  if (count("adapter") > 0) {
    return absl::UnimplementedError(
        "it has a LoRA adapter, which is not supported. Use a model with the "
        "adapter merged in.");
  }
  return blobs;
}

}  // namespace motley::hub

#include "model/hub/ollama_pull.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "model/hub/downloader.h"
#include "model/hub/json.h"
#include "model/hub/ollama_manifest.h"
#include "model/hub/ollama_store.h"
#include "model/hub/store_files.h"

namespace motley::hub {
namespace {

constexpr char kVariable[] = "MOTLEY_OLLAMA_REGISTRY";
constexpr char kManifestType[] =
    "application/vnd.docker.distribution.manifest.v2+json";

RemoteFile RemoteOf(const OllamaBlob& blob) {
  return {absl::StrCat("layer ", blob.sha256.substr(0, 12)), blob.bytes,
          blob.sha256};
}

absl::Status Unlink(const std::string& path) {
  if (unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
  return SystemError(path);
}

// What the store holds of a model.
struct Stock {
  bool whole = false;
  // Files that are not merely cut short, which a download would take up.
  std::vector<std::string> damaged;
};

absl::StatusOr<Stock> TakeStock(const OllamaPlace& place,
                                const Reporter& reporter) {
  const auto blobs =
      ReadOllamaManifest(Json::Read(place.manifest).value_or(Json()));
  if (absl::IsDataLoss(blobs.status())) return Stock();
  RETURN_IF_ERROR(blobs.status());
  Stock stock = {.whole = true};
  for (const OllamaBlob& blob : *blobs) {
    const std::string path = PathOf(place, blob);
    if (SizeOf(path) >= blob.bytes) {
      ASSIGN_OR_RETURN(const std::string sha256, Sha256Of(path, reporter));
      if (sha256 == blob.sha256) continue;
      stock.damaged.push_back(path);
    }
    stock.whole = false;
    reporter.notice(path + " is damaged. Fetching it again.");
  }
  return stock;
}

absl::Status Download(Downloader& registry, const std::string& route,
                      std::vector<OllamaBlob> blobs, const OllamaPlace& place,
                      const Reporter& reporter) {
  // The tag may have moved on since an earlier try.
  RETURN_IF_ERROR(RemoveStaleBlobs(place, blobs));
  int64_t missing_bytes = 0;
  for (const OllamaBlob& blob : blobs) {
    missing_bytes +=
        PartialFile::MissingBytes(RemoteOf(blob), PathOf(place, blob));
  }
  RETURN_IF_ERROR(CheckFreeSpace(place.manifest, missing_bytes));
  // The largest last, so that no other's failure makes it be read again.
  std::ranges::stable_sort(blobs, {}, &OllamaBlob::bytes);
  for (const OllamaBlob& blob : blobs) {
    const RemoteFile remote = RemoteOf(blob);
    RETURN_IF_ERROR(WithContext(
        registry.GetFile(
            absl::StrCat(route, "/blobs/sha256:", blob.sha256), remote,
            PathOf(place, blob),
            blob.kind == "model" ? WarnOfUnknownTypes(reporter) : nullptr),
        remote.path));
  }
  return absl::OkStatus();
}

absl::Status Pull(const OllamaPlace& place, const Reporter& reporter) {
  const OllamaName& name = place.name;
  ASSIGN_OR_RETURN(const Stock stock, TakeStock(place, reporter));
  if (stock.whole) return absl::OkStatus();

  ASSIGN_OR_RETURN(
      std::string endpoint,
      ReadEndpoint(kVariable, absl::StrCat("https://", kOllamaRegistry)));
  Downloader registry(
      {.endpoint = std::move(endpoint), .variable = kVariable},
      "Check the name. Pull a private model with Ollama; motley reads its "
      "store.",
      reporter);
  const std::string route = absl::StrCat("/v2/", name.owner, "/", name.model);
  ASSIGN_OR_RETURN(
      const std::string manifest,
      registry.GetJson(absl::StrCat(route, "/manifests/", name.tag),
                       kManifestType));
  auto blobs = ReadOllamaManifest(Json::Parse(manifest, "").value_or(Json()));
  if (absl::IsDataLoss(blobs.status())) {
    return absl::DataLossError(
        absl::StrCat("the answer is not a manifest. Check ", kVariable,
                     ", and whether this network wants you to sign in."));
  }
  RETURN_IF_ERROR(blobs.status());

  ASSIGN_OR_RETURN(const FileDescriptor lock,
                   LockFolder(place.blobs, name.ToString(), reporter));
  // Another pull may have done all of it meanwhile.
  ASSIGN_OR_RETURN(const Stock now,
                   TakeStock(place, {.progress = reporter.progress,
                                     .wanted = reporter.wanted}));
  if (now.whole) return absl::OkStatus();
  RETURN_IF_ERROR(Unlink(place.manifest));
  // Not overwritten in place, since a server may have the file mapped.
  for (const std::string& path : now.damaged) RETURN_IF_ERROR(Unlink(path));
  RETURN_IF_ERROR(
      Download(registry, route, *std::move(blobs), place, reporter));
  return WriteAtomically(place.manifest,
                         [&](const ByteSink& sink) { return sink(manifest); });
}

}  // namespace

absl::Status RemoveStaleBlobs(const OllamaPlace& place,
                              const std::vector<OllamaBlob>& blobs) {
  for (const std::string& name : PathsBelow(place.blobs, 1)) {
    const auto is_it = [&](const OllamaBlob& blob) {
      return blob.file_name() == absl::StripSuffix(name, ".partial");
    };
    if (absl::StartsWith(name, "sha256-") && absl::c_none_of(blobs, is_it)) {
      RETURN_IF_ERROR(Unlink(absl::StrCat(place.blobs, "/", name)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> PullFromOllama(const OllamaName& name,
                                           const Reporter& reporter) {
  ASSIGN_OR_RETURN(const OllamaPlace place, OwnPlaceFor(name));
  RETURN_IF_ERROR(WithContext(Pull(place, reporter),
                              absl::StrCat("cannot pull ", name.ToString(),
                                           " from Ollama's registry")));
  ASSIGN_OR_RETURN(const OllamaModel model, OpenOllamaModel(place));
  return model.weights;
}

}  // namespace motley::hub

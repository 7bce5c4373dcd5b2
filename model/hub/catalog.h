// The stores as a server's clients get to use them. A name is never taken for a
// path, no link is followed out of the stores, and only motley's own changes.

#ifndef MOTLEY_MODEL_HUB_CATALOG_H_
#define MOTLEY_MODEL_HUB_CATALOG_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "model/hub/progress.h"
#include "model/hub/store.h"

namespace motley {

struct CatalogEntry : ListedModel {
  // 64 hex digits: as in Ollama, the SHA-256 of the manifest. Entries that have
  // the same one are the same model.
  std::string digest;
  absl::Time modified;
};

// One for each name, the newest first.
std::vector<CatalogEntry> ListCatalog();

// Never uses the network. NotFound for anything but a stored model's name.
absl::StatusOr<CatalogEntry> FindInCatalog(absl::string_view name);

// For a model that a command line names, wherever it is. It is called as it was
// typed, or by its file's name. A bare file's digest follows from its path,
// size and time.
absl::StatusOr<CatalogEntry> EntryForCommandLine(const std::string& model);

// As PullModel(), but OWNER/NAME is first asked of Ollama's registry, which is
// what its clients mean, and what is in Ollama's store is not fetched again.
absl::Status PullIntoCatalog(const std::string& name, const Reporter& reporter);

// Gives a model of either store a second name in motley's, and replaces what
// had that name there. The two share their files if the file system lets them.
absl::Status CopyInCatalog(const std::string& source,
                           const std::string& destination,
                           const Reporter& reporter);

// PermissionDenied for a model that is only in Ollama's store.
absl::Status DeleteFromCatalog(const std::string& name,
                               const Reporter& reporter);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_CATALOG_H_

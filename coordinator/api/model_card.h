// Describes a model to Ollama's clients, from its files.

#ifndef MOTLEY_COORDINATOR_API_MODEL_CARD_H_
#define MOTLEY_COORDINATOR_API_MODEL_CARD_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/api/json.h"
#include "coordinator/api/service.h"
#include "model/hub/catalog.h"

namespace motley {

// An entry of /api/tags. A file that cannot be read has blank `details`.
Json BriefModelCard(const CatalogEntry& entry);

// The reply of /api/show. `service` is the model if it is loaded, or null.
absl::StatusOr<Json> FullModelCard(const CatalogEntry& entry,
                                   const Service* service);

// RFC 3339.
std::string TimeStamp(absl::Time time);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_MODEL_CARD_H_

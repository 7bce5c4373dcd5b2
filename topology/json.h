// A Topology as JSON, for `motley topology --json` and the profile.
// docs/topology.md has the format.

#ifndef MOTLEY_TOPOLOGY_JSON_H_
#define MOTLEY_TOPOLOGY_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "topology/topology.h"

namespace motley {

// One line, and its newline.
std::string TopologyToJson(const Topology& topology);

// Only `gpus` must be there. The result is not yet Complete().
absl::StatusOr<Topology> TopologyFromJson(absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_JSON_H_

#ifndef MOTLEY_TOPOLOGY_READ_H_
#define MOTLEY_TOPOLOGY_READ_H_

#include <string>

#include "absl/status/statusor.h"
#include "topology/topology.h"

namespace motley {

// What ReadTopology() makes of a file's bytes, in UTF-8 or in UTF-16 with a
// byte order mark. The contents tell the format.
absl::StatusOr<Topology> ParseTopology(std::string bytes);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_READ_H_

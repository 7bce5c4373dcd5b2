#ifndef MOTLEY_TOPOLOGY_SMI_MATRIX_H_
#define MOTLEY_TOPOLOGY_SMI_MATRIX_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "topology/topology.h"

namespace motley {

// Finds the output of `nvidia-smi topo -m` in `text`, which may have been
// through a terminal, a browser or a mail. NotFound if nothing there looks like
// it. The result is not yet Complete(), and its nodes have only their indices.
absl::StatusOr<Topology> ParseSmiMatrix(absl::string_view text);

// Reads a cell such as "PIX" or "NV2" into `link`. False if it is none.
bool ParseLinkName(absl::string_view name, GpuLink& link);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_SMI_MATRIX_H_

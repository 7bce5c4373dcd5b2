// Has worker programs measure devices, and check links (worker/probe/probe.h).
// Each call takes seconds.

#ifndef MOTLEY_CLI_PROBES_H_
#define MOTLEY_CLI_PROBES_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "motley/internal/plan.pb.h"
#include "topology/topology.h"

namespace motley {

// Null unless CUDA can use it.
const internal::Card* UsableCard(const internal::CardList& cards,
                                 const Gpu& gpu);

// Gives the nodes and cards their measured rates, and tells the user how far it
// is. Returns the first failure: one device does not hide the others.
absl::Status MeasureDevices(const internal::CardList& cards,
                            Topology& topology);

// Fails if the CUDA worker finds no NCCL, without which there is no link.
absl::Status FindNccl();

// The bytes a second between two cards. Fails if the link corrupts them, or has
// not passed the check within $MOTLEY_LINK_SECONDS.
absl::StatusOr<double> ProbeLink(const internal::Card& a,
                                 const internal::Card& b);

}  // namespace motley

#endif  // MOTLEY_CLI_PROBES_H_

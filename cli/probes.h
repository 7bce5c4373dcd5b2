// Has worker programs measure devices, and check links (worker/probe/probe.h).
// Each call takes seconds, and changes its argument only if it succeeds.

#ifndef MOTLEY_CLI_PROBES_H_
#define MOTLEY_CLI_PROBES_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "motley/internal/plan.pb.h"
#include "topology/topology.h"

namespace motley {

// With at most `usable_cores` threads. `node` must have cores.
absl::Status MeasureNode(int usable_cores, NumaNode& node);

absl::Status MeasureCard(const internal::Card& card, Gpu& gpu);

// Fails if the CUDA worker finds no NCCL, without which there is no link.
absl::Status FindNccl();

// The bytes a second between two cards. Fails if the link corrupts them, or has
// not passed the check within $MOTLEY_LINK_SECONDS.
absl::StatusOr<double> ProbeLink(const internal::Card& a,
                                 const internal::Card& b);

}  // namespace motley

#endif  // MOTLEY_CLI_PROBES_H_

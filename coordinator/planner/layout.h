// Which devices run which layers, before that is written down as a plan.

#ifndef MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_
#define MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_

#include <vector>

#include "base/range.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/expert_hosts.h"
#include "model/architectures/share.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// What a card borrows from a stage's expert hosts.
struct Loan {
  const Device* card = nullptr;  // To stream, it need not be the stage's own.
  bool streams = false;
  int experts_at_once = 1;
  Range cached_layers;
  int cached_experts = 0;  // In each of those.
};

struct StageLayout {
  // Whether that card is among the devices.
  bool Has(const Device& card) const;

  Range layers;
  // Several divide each layer by tensor, in proportion to their weights.
  std::vector<const Device*> devices;
  std::vector<double> weights;
  std::vector<Loan> loans;  // One a card. Only the first may stream.
  int stream_rows = 0;
};

using Layout = std::vector<StageLayout>;

// One expert's largest matrix, on a card or as so many hosts have it.
int64_t LargestMatrixBytes(const BlockSpec& block, int hosts);

struct Member {
  const Device* device = nullptr;
  Share share;
  internal::Budget budget;
};

// Those of the stage's layers whose experts the hosts have.
Range HostedLayers(const StageLayout& stage, const ExpertHosts& hosts);

// One for each of the stage's devices; then, if any of its experts are hosted,
// one for each expert host; and last any other card that streams them.
std::vector<Member> MembersOf(const ModelSpec& model, const StageLayout& stage,
                              const ExpertHosts& hosts,
                              const internal::Capacity& capacity);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_

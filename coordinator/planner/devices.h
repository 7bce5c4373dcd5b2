// Which devices the options ask for, among those that there are.

#ifndef MOTLEY_COORDINATOR_PLANNER_DEVICES_H_
#define MOTLEY_COORDINATOR_PLANNER_DEVICES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/planner/offer.h"
#include "coordinator/planner/plan_options.h"
#include "motley/internal/plan.pb.h"

namespace motley {

struct Device {
  bool is_card() const { return card != nullptr; }

  std::string name;  // Such as "cpu", "cuda:1" or "box/cpu".
  const internal::Card* card = nullptr;
  // Its place in --devices, or else among the cards, from 1. The CPU that
  // nobody asked for has 0.
  int number = 0;
  double share = 0;  // From -ts.
  int machine = 0;
  const Offer* offer = nullptr;  // That machine's.
  // For a CPU, its part of the machine's memory, in MiB and at least 1.
  int64_t memory_mib = 1;
};

bool HasShares(absl::Span<const Device> devices);

// False if no card of the coordinator's would be chosen, whatever there is.
bool MayUseCards(const PlanOptions& options);

// The devices that can be used, in pipeline order; they point into `offers`. If
// the options name no CPU, one comes first, for what the cards do not take: so
// the cards get the head, which is the largest matrix.
absl::StatusOr<std::vector<Device>> ChooseDevices(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_DEVICES_H_

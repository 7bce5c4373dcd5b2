// Which devices the options ask for, among those that there are.

#ifndef MOTLEY_COORDINATOR_PLANNER_DEVICES_H_
#define MOTLEY_COORDINATOR_PLANNER_DEVICES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/range.h"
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

  // For a CPU: how many devices share its machine's memory, and its places in
  // Machine::nodes if it is held to some.
  int sharers = 1;
  Range nodes;

  // For a card.
  DeviceRates rates;
  double link_bytes_per_second = 0;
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

// The card of that name, if it can be used. It need not be among the devices.
absl::StatusOr<std::optional<Device>> NamedCard(
    const std::string& name, Offers offers, std::vector<std::string>& notices);

// Likewise the one that --stream-on names, if it names one.
absl::StatusOr<std::optional<Device>> NamedStreamer(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_DEVICES_H_

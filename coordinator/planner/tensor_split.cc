#include "coordinator/planner/tensor_split.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"

namespace motley {
namespace {

StageLayout Gather(absl::Span<const Device> devices) {
  const bool has_shares = HasShares(devices);
  StageLayout stage;
  for (const Device& device : devices) {
    if (device.number == 0 || (has_shares && device.share == 0)) continue;
    stage.devices.push_back(&device);
    stage.weights.push_back(has_shares ? device.share : 1);
  }
  const bool cards = std::ranges::any_of(stage.devices, &Device::is_card);
  if (has_shares ||
      cards != std::ranges::all_of(stage.devices, &Device::is_card)) {
    return stage;
  }
  const auto room = [&](const Device* device) {
    return cards ? CardRoom(*device->card) : device->memory_mib;
  };
  // In sixteenths, so that like cards get like parts although a desktop takes a
  // little of one.
  int64_t most = 1;
  for (const Device* device : stage.devices)
    most = std::max(most, room(device));
  for (size_t m = 0; m < stage.devices.size(); ++m) {
    stage.weights[m] =
        std::max(std::round(16.0 * room(stage.devices[m]) / most), 1.0);
  }
  return stage;
}

absl::Status CheckFitsCards(const ModelSpec& model, const StageLayout& stage,
                            const ExpertHosts& hosts,
                            const internal::Capacity& capacity) {
  const std::vector<Member> members = MembersOf(model, stage, hosts, capacity);
  for (size_t m = 0; m < stage.devices.size(); ++m) {
    const Device& device = *stage.devices[m];
    const internal::Budget& budget = members[m].budget;
    if (!device.is_card() || DeviceBytes(budget) <= CardRoom(*device.card)) {
      continue;
    }
    return absl::ResourceExhaustedError(absl::StrFormat(
        "Split by tensor, %s (%s) needs %s for its weights and %s for a "
        "context of %d tokens, but it has room for %s. Give it a smaller share "
        "with -ts, or pass a smaller -c.",
        device.name, device.card->name(), FormatBytes(budget.weight_bytes()),
        FormatBytes(budget.cache_bytes() + budget.scratch_bytes()),
        capacity.pages() * kPageTokens, FormatBytes(CardRoom(*device.card))));
  }
  return absl::OkStatus();
}

}  // namespace

bool SplitsTensors(absl::Span<const Device> devices,
                   const PlanOptions& options) {
  return options.splits_tensors() && Gather(devices).devices.size() > 1;
}

absl::StatusOr<Layout> SplitTensors(const ModelSpec& model,
                                    absl::Span<const Device> devices,
                                    const ExpertHosts& hosts,
                                    const internal::Capacity& capacity,
                                    const PlanOptions& options) {
  const int layers = model.layers();
  StageLayout stage = Gather(devices);
  const Device* spare_cpu =
      devices.front().number == 0 ? devices.data() : nullptr;
  const int first =
      spare_cpu == nullptr
          ? 0
          : std::max(layers + 1 - options.gpu_layers.value_or(layers + 1), 0);
  for (stage.layers = {first, layers};; ++stage.layers.begin) {
    absl::Status fits = CheckFitsCards(model, stage, hosts, capacity);
    if (fits.ok()) break;
    if (spare_cpu == nullptr || HasShares(devices) ||
        stage.layers.size() == 1) {
      return fits;
    }
  }
  Layout layout = {.spilled = stage.layers.begin - first};
  if (stage.layers.begin > 0) {
    layout.stages.push_back({{0, stage.layers.begin}, {spare_cpu}, {1}});
  }
  layout.stages.push_back(std::move(stage));
  return layout;
}

}  // namespace motley

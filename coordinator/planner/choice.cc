#include "coordinator/planner/choice.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/layer_split.h"
#include "coordinator/planner/tensor_split.h"
#include "coordinator/planner/write_plan.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

constexpr int kDefaultSlots = 4;
constexpr int kDefaultContext = 32768;
constexpr int kSmallestDefaultContext = 4096;
constexpr int kMaxStepRows = 8192;
constexpr int kSmallestDefaultStepRows = 128;
constexpr int kCheckpointsPerSlot = 2;

// What may shrink to make a model fit, unless the user has set it.
struct Size {
  int context = 0;
  int step_rows = 0;
};

internal::Capacity CapacityFor(const ModelSpec& model,
                               const PlanOptions& options, Size size) {
  const int context = size.context;
  const int slots = options.parallel.value_or(kDefaultSlots);
  const int parts = options.parallel.value_or(1);
  const int sequence_tokens =
      std::max(std::min(context / parts, model.trained_context), 2);
  const int usable =
      std::min<int64_t>(context, int64_t{slots} * sequence_tokens);
  const bool recurrent =
      FootprintOf(model, {0, model.layers()}).state_bytes > 0;

  internal::Capacity capacity;
  capacity.set_slots(slots);
  capacity.set_pages(
      std::max(DivideRoundingUp(usable, kPageTokens),
               parts * DivideRoundingUp(sequence_tokens, kPageTokens)));
  capacity.set_checkpoints(recurrent ? kCheckpointsPerSlot * slots : 0);
  capacity.set_sequence_tokens(sequence_tokens);
  capacity.set_step_rows(
      std::min({size.step_rows, options.batch_tokens, kMaxStepRows}));
  if (model.drafter || options.drafting == PlanOptions::Drafting::kNgram) {
    capacity.set_draft_rows(options.most_drafts);
  }
  capacity.set_logit_rows(std::min(options.logit_rows, capacity.step_rows()));
  return capacity;
}

// From the roomiest to the tightest.
std::vector<Size> SizesToTry(const ModelSpec& model,
                             const PlanOptions& options) {
  Size size = {options.context_tokens.value_or(kDefaultContext *
                                               options.parallel.value_or(1)),
               options.step_tokens.value_or(kDefaultStepRows)};
  if (size.context == 0) {
    size.context = std::min(model.trained_context, kMaxContext);
  }
  std::vector<Size> sizes = {size};
  while (!options.context_tokens && size.context > kSmallestDefaultContext) {
    size.context /= 2;
    sizes.push_back(size);
  }
  while (!options.step_tokens && size.step_rows > kSmallestDefaultStepRows) {
    size.step_rows /= 2;
    sizes.push_back(size);
  }
  return sizes;
}

// Whether, on every machine, the CPUs' part of the context needs at most a
// quarter of the memory that their weights leave.
bool IsModestOnHosts(const internal::Plan& plan, Offers offers) {
  for (int machine = 0; machine < std::ssize(offers); ++machine) {
    int64_t spare_bytes = offers[machine].machine.memory_bytes;
    int64_t cache_bytes = 0;
    for (const internal::WorkerPlan& worker : plan.workers()) {
      if (!worker.has_cpu() || worker.machine() != machine) continue;
      spare_bytes -= worker.budget().weight_bytes();
      cache_bytes += worker.budget().cache_bytes();
    }
    if (cache_bytes > spare_bytes / 4) return false;
  }
  return true;
}

// Takes the roomiest of the sizes that leave the most layers on cards.
absl::StatusOr<Choice> ChooseSize(const ModelSpec& model, Offers offers,
                                  absl::Span<const Device> devices,
                                  const ExpertHosts& hosts,
                                  const PlanOptions& options) {
  const auto split =
      SplitsTensors(devices, options) ? SplitTensors : SplitLayers;
  const std::vector<Size> sizes = SizesToTry(model, options);
  absl::StatusOr<Choice> best;
  for (const Size& size : sizes) {
    const internal::Capacity capacity = CapacityFor(model, options, size);
    absl::StatusOr<Layout> layout =
        split(model, devices, hosts, capacity, options);
    if (!layout.ok()) {
      if (!best.ok()) best = layout.status();
      continue;
    }
    if (best.ok() && layout->spilled >= best->layout.spilled) continue;
    internal::Plan plan = WritePlan(model, *layout, hosts, capacity, options);
    if (size.context > sizes.back().context && !IsModestOnHosts(plan, offers)) {
      continue;
    }
    best = Choice{std::move(plan), *std::move(layout)};
    if (best->layout.spilled == 0) break;
  }
  return best;
}

}  // namespace

absl::StatusOr<Choice> Choose(const ModelSpec& model, Offers offers,
                              absl::Span<Device> devices, ExpertHosts& hosts,
                              PlanOptions options,
                              std::vector<std::string>& notices) {
  const auto choose = [&](int hosted_layers) {
    ExpertHosts tried = hosts;
    tried.layers = hosted_layers;
    return ChooseSize(model, offers, devices, tried, options);
  };
  absl::StatusOr<Choice> choice = choose(hosts.layers);
  const auto retry = [&](absl::string_view instead) {
    notices.push_back(
        absl::StrCat(choice.status().message(), " For now, ", instead));
    choice = choose(hosts.layers);
  };
  if (!choice.ok() && HasShares(devices)) {
    for (Device& device : devices) device.share = 0;
    retry("-ts is dropped.");
  }
  if (!choice.ok() && options.splits_tensors()) {
    options.split_mode = "layer";
    retry("the split is by layer.");
  }
  if (!choice.ok() || choice->layout.spilled == 0 || hosts.layers == 0) {
    return choice;
  }

  // Hosting more experts costs far less than whole layers on the CPU. Bisection
  // finds the fewest that do as well as all.
  ASSIGN_OR_RETURN(Choice best, choose(model.layers()));
  if (best.layout.spilled >= choice->layout.spilled) return choice;
  int enough = model.layers();
  for (int too_few = hosts.layers; too_few + 1 < enough;) {
    const int middle = (too_few + enough) / 2;
    absl::StatusOr<Choice> tried = choose(middle);
    if (tried.ok() && tried->layout.spilled <= best.layout.spilled) {
      best = *std::move(tried);
      enough = middle;
    } else {
      too_few = middle;
    }
  }
  notices.push_back(
      absl::StrFormat("--n-cpu-moe is raised from %d to %d, to fit the cards.",
                      hosts.layers, enough));
  hosts.layers = enough;
  return best;
}

}  // namespace motley

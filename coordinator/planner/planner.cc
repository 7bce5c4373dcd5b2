#include "coordinator/planner/planner.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/cores.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/layer_split.h"
#include "coordinator/planner/tensor_split.h"
#include "coordinator/planner/write_plan.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

constexpr int kDefaultSlots = 4;
constexpr int kDefaultContext = 32768;
constexpr int kSmallestDefaultContext = 4096;
constexpr int kDefaultStepRows = 512;
constexpr int kSmallestDefaultStepRows = 128;
constexpr int kCheckpointsPerSlot = 2;

constexpr int kMaxContext = 1 << 24;
constexpr int kMaxSlots = 256;
constexpr int kMaxThreads = 1024;
constexpr int kMaxStepRows = 8192;

constexpr absl::string_view kKernels[] = {"auto", "plain", "avx2", "portable",
                                          "reference"};

// What may shrink to make a model fit, unless the user has set it.
struct Size {
  int context = 0;
  int step_rows = 0;
};

struct Choice {
  internal::Plan plan;
  Layout layout;
};

absl::Status CheckRange(absl::string_view flag, std::optional<int> value,
                        int lowest, int highest) {
  if (!value || (*value >= lowest && *value <= highest)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d. Pass a number from %d to %d.", flag, *value, lowest, highest));
}

absl::Status CheckOptions(const PlanOptions& options) {
  RETURN_IF_ERROR(CheckRange("-c", options.context_tokens, 0, kMaxContext));
  RETURN_IF_ERROR(CheckRange("-np", options.parallel, 1, kMaxSlots));
  RETURN_IF_ERROR(CheckRange("-t", options.threads, 1, kMaxThreads));
  RETURN_IF_ERROR(CheckRange("-b", options.batch_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckRange("-ub", options.step_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckRange("--n-cpu-moe", options.hosted_layers, 0,
                             PlanOptions::kAllLayers));
  for (const double share : options.layer_shares) {
    if (share >= 0 && share < 1e15) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "-ts has the share %g. Pass numbers from 0 up, such as 3,1.", share));
  }
  if (!absl::c_linear_search(kKernels, options.kernels)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "There are no kernels named \"%s\". Pass --kernels with one of %s.",
        options.kernels, absl::StrJoin(kKernels, ", ")));
  }
  return absl::OkStatus();
}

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

// Whether the CPUs' part of the context needs at most a quarter of the memory
// that their weights leave.
bool IsModestOnHost(const internal::Plan& plan, const Machine& machine) {
  int64_t weight_bytes = 0;
  int64_t cache_bytes = 0;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (!worker.has_cpu()) continue;
    weight_bytes += worker.budget().weight_bytes();
    cache_bytes += worker.budget().cache_bytes();
  }
  return cache_bytes <= (machine.memory_bytes - weight_bytes) / 4;
}

// Takes the roomiest of the sizes that leave the most layers on cards.
absl::StatusOr<Choice> Choose(const ModelSpec& model, const Machine& machine,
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
    if (size.context > sizes.back().context && !IsModestOnHost(plan, machine)) {
      continue;
    }
    best = Choice{std::move(plan), *std::move(layout)};
    if (best->layout.spilled == 0) break;
  }
  return best;
}

// Shares that were found for another engine or another machine should not stop
// the server.
absl::StatusOr<Choice> ChooseOrDropShares(const ModelSpec& model,
                                          const Machine& machine,
                                          absl::Span<Device> devices,
                                          const ExpertHosts& hosts,
                                          PlanOptions options,
                                          std::vector<std::string>& notices) {
  absl::StatusOr<Choice> choice =
      Choose(model, machine, devices, hosts, options);
  if (choice.ok()) return choice;
  notices.push_back(absl::StrCat(choice.status().message(),
                                 " For now, whole layers go where they fit."));
  for (Device& device : devices) device.share = 0;
  options.split_mode = "layer";
  return Choose(model, machine, devices, hosts, options);
}

// Says where the choice falls short of the options.
void NoteShortfalls(const ModelSpec& model, absl::Span<const Device> devices,
                    const Choice& choice, const PlanOptions& options,
                    std::vector<std::string>& notices) {
  const Layout& layout = choice.layout;
  const internal::Capacity& capacity = choice.plan.capacity();
  int64_t room_bytes = 0;
  for (const Device& device : devices) {
    if (device.is_card()) room_bytes += CardRoom(*device.card);
    const auto has_it = [&](const StageLayout& stage) {
      return absl::c_linear_search(stage.devices, &device);
    };
    if (device.number == 0 || absl::c_any_of(layout.stages, has_it)) continue;
    notices.push_back(absl::StrFormat(
        "Device %d (%s%s) is dropped: its share is no layer of the %d.",
        device.number, device.name,
        device.is_card() ? absl::StrCat(", with room for ",
                                        FormatBytes(CardRoom(*device.card)))
                         : "",
        model.layers()));
  }
  if (layout.spilled > 0) {
    const internal::Budget whole =
        CardBudget(model, {0, model.layers()}, capacity);
    notices.push_back(absl::StrFormat(
        "The CPU takes %d of the %d layers for lack of room on the cards, and "
        "is slower. They have room for %s; the model needs %s for its weights "
        "and %s for a context of %d tokens. A smaller quantisation or a "
        "smaller -c leaves more layers on them%s.",
        layout.spilled, model.layers(), FormatBytes(room_bytes),
        FormatBytes(whole.weight_bytes()),
        FormatBytes(whole.cache_bytes() + whole.scratch_bytes()),
        capacity.pages() * kPageTokens,
        HasExperts(model) && options.hosted_layers != PlanOptions::kAllLayers
            ? ", and so does --n-cpu-moe"
            : ""));
  }

  if (options.context_tokens.value_or(0) / options.parallel.value_or(1) >
      model.trained_context) {
    notices.push_back(absl::StrFormat(
        "A request is held to the %d tokens that the model was trained on.",
        model.trained_context));
  }
  const int step_rows = capacity.step_rows();
  if (step_rows < std::min(options.step_tokens.value_or(kDefaultStepRows),
                           options.batch_tokens)) {
    notices.push_back(
        absl::StrFormat("-ub is held to %d%s.", step_rows,
                        options.step_tokens ? "" : ", to fit the cards"));
  }
}

void NoteIdleKernels(const internal::Plan& plan, const std::string& kernels,
                     std::vector<std::string>& notices) {
  const bool for_cards = kernels == "plain";
  const auto applies = [&](const internal::WorkerPlan& worker) {
    return worker.has_cuda() == for_cards;
  };
  if (kernels == "auto" || std::ranges::any_of(plan.workers(), applies)) return;
  notices.push_back(absl::StrFormat(
      "Ignoring --kernels: %s is for %s.", kernels,
      for_cards ? "cards, and every layer runs on the CPU"
                : "CPU workers, and there is none; --devices cpu gives one"));
}

absl::Status CheckFitsHost(const internal::Plan& plan, const Machine& machine,
                           std::vector<std::string>& notices) {
  int64_t weight_bytes = 0;
  int64_t other_bytes = 0;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    const internal::Budget& budget = worker.budget();
    other_bytes += budget.checkpoint_bytes() + budget.staging_bytes();
    if (worker.has_cuda()) continue;
    weight_bytes += budget.weight_bytes();
    other_bytes += budget.cache_bytes() + budget.scratch_bytes();
  }
  if (weight_bytes + other_bytes <= machine.memory_bytes) {
    return absl::OkStatus();
  }
  const std::string shortfall = absl::StrFormat(
      "%s model needs %s for its weights and %s for a context of %d tokens, "
      "but this machine has %s of memory. %s",
      std::ranges::any_of(plan.workers(), &internal::WorkerPlan::has_cuda)
          ? "Beyond what the cards hold, the"
          : "The",
      FormatBytes(weight_bytes), FormatBytes(other_bytes),
      plan.capacity().pages() * kPageTokens, FormatBytes(machine.memory_bytes),
      weight_bytes < machine.memory_bytes
          ? "Pass a smaller -c, -np or -ub."
          : "Use a smaller model or a smaller quantisation.");
  if (weight_bytes + other_bytes > machine.memory_bytes + machine.swap_bytes) {
    return absl::ResourceExhaustedError(shortfall);
  }
  notices.push_back(absl::StrCat("This will swap and be slow. ", shortfall));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Planned> MakePlan(const ModelSpec& model, const Machine& machine,
                                 const internal::CardList& cards,
                                 const PlanOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  Planned planned;
  auto& [plan, notices] = planned;
  ASSIGN_OR_RETURN(std::vector<Device> devices,
                   ChooseDevices(cards, options, notices));
  ASSIGN_OR_RETURN(
      const ExpertHosts hosts,
      ChooseExpertHosts(model, machine, options,
                        std::ranges::any_of(devices, &Device::is_card),
                        notices));
  ASSIGN_OR_RETURN(const Choice choice,
                   ChooseOrDropShares(model, machine, absl::MakeSpan(devices),
                                      hosts, options, notices));
  NoteShortfalls(model, devices, choice, options, notices);

  plan = choice.plan;
  ShareCores(machine, choice.layout, hosts, options, plan);
  NoteIdleKernels(plan, options.kernels, notices);
  RETURN_IF_ERROR(CheckFitsHost(plan, machine, notices));
  return planned;
}

}  // namespace motley

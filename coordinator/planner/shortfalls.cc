#include "coordinator/planner/shortfalls.h"

#include <algorithm>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"

namespace motley {
namespace {

using Notices = std::vector<std::string>;
using Worker = internal::WorkerPlan;

void NoteIdleDevices(const Outcome& outcome, Planned& planned) {
  for (const Device& device : outcome.devices) {
    const auto has_it = [&](const Solution::Stage& stage) {
      return absl::c_linear_search(stage.team->devices, &device);
    };
    const auto is_it = [&](const Worker& worker) {
      return device.is_card() && worker.name() == device.name;
    };
    if (device.number == 0 || absl::c_any_of(outcome.solution.stages, has_it) ||
        absl::c_any_of(planned.plan.workers(), is_it)) {
      continue;
    }
    if (!AreNamed(outcome.devices, outcome.options)) {
      planned.idle_cards.push_back(device.name);
      continue;
    }
    planned.notices.push_back(absl::StrFormat(
        "Device %d (%s%s) is dropped: its share is no layer of the %d.",
        device.number, device.name,
        device.is_card() ? absl::StrCat(", with room for ",
                                        FormatBytes(CardRoom(*device.card)))
                         : "",
        outcome.model.layers()));
  }
}

// A CPU may also get layers because it is the faster, which needs no notice.
void NoteSpill(const Outcome& outcome, Notices& notices) {
  if (outcome.spilled == 0) return;
  const ModelSpec& model = outcome.model;
  const internal::Capacity& capacity = outcome.solution.setting.capacity;
  int64_t room_bytes = 0;
  for (const Device& device : outcome.devices) {
    if (device.is_card()) room_bytes += CardRoom(*device.card);
  }
  const auto card = std::ranges::find_if(outcome.devices, &Device::is_card);
  const internal::Budget whole =
      MembersOf(model, {{0, model.layers()}, {&*card}, {1}}, outcome.hosts,
                capacity)
          .front()
          .budget;
  const auto is_forced = [](const Solution::Stage& stage) {
    return stage.team->wish == Team::Wish::kFewest;
  };
  if (DeviceBytes(whole) <= room_bytes &&
      absl::c_none_of(outcome.solution.stages, is_forced)) {
    return;
  }
  notices.push_back(absl::StrFormat(
      "The CPU takes %d of the %d layers for lack of room on the cards, and "
      "is slower. They have room for %s; the model needs %s for its weights "
      "and %s for a context of %d tokens. A smaller quantisation or a "
      "smaller -c leaves more layers on them.",
      outcome.spilled, model.layers(), FormatBytes(room_bytes),
      FormatBytes(whole.weight_bytes()),
      FormatBytes(whole.cache_bytes() + whole.scratch_bytes()),
      capacity.pages() * kPageTokens));
}

void NoteSizes(const Outcome& outcome, Notices& notices) {
  const PlanOptions& options = outcome.options;
  const int hosted = outcome.solution.hosted_layers();
  if (outcome.hosts.layers > 0 && hosted > outcome.hosts.layers) {
    notices.push_back(absl::StrFormat(
        "--n-cpu-moe is raised from %d to %d, to fit the cards.",
        outcome.hosts.layers, hosted));
  }
  if (options.context_tokens.value_or(0) / options.parallel.value_or(1) >
      outcome.model.trained_context) {
    notices.push_back(absl::StrFormat(
        "A request is held to the %d tokens that the model was trained on.",
        outcome.model.trained_context));
  }
  const int step_rows = outcome.solution.setting.capacity.step_rows();
  if (step_rows <
      std::min(options.step_tokens.value_or(0), options.batch_tokens)) {
    notices.push_back(absl::StrFormat("-ub is held to %d.", step_rows));
  }
}

void NoteIdleLoans(const Outcome& outcome, Planned& planned) {
  const PlanOptions& options = outcome.options;
  const internal::Plan& plan = planned.plan;
  absl::string_view obstacle;
  if (outcome.solution.hosted_layers() == 0) {
    obstacle = "no experts are on hosts; --n-cpu-moe puts them there";
  } else if (options.kernels == "reference") {
    obstacle = "the reference kernels do not lend their experts";
  } else if (!outcome.solution.setting.lends) {
    obstacle = "RAM is too short to pin the experts";
  }
  const auto ignore = [&](absl::string_view flag, absl::string_view reason) {
    planned.notices.push_back(absl::StrFormat(
        "Ignoring %s: %s.", flag, obstacle.empty() ? reason : obstacle));
  };
  if (options.asks_to_stream() &&
      std::ranges::none_of(plan.stages(), &internal::Stage::stream_rows)) {
    ignore(options.stream_on == "auto" ? "--stream-from" : "--stream-on",
           options.stream_rows > plan.capacity().step_rows()
               ? "no step is that long; pass a larger -ub"
               : "it takes a card on the hosts' machine, with room for a step");
  }
  if (options.expert_cache_bytes > 0 &&
      std::ranges::none_of(plan.workers(), &Worker::cached_experts)) {
    ignore("--expert-cache",
           "it takes a card on the hosts' machine, and room for an expert of "
           "each layer");
  }
}

void NoteIdleKernels(const std::string& kernels, Planned& planned) {
  const bool for_cards = kernels == "plain";
  const auto applies = [&](const Worker& worker) {
    return worker.has_cuda() == for_cards;
  };
  if (kernels == "auto" || absl::c_any_of(planned.plan.workers(), applies)) {
    return;
  }
  planned.notices.push_back(absl::StrFormat(
      "Ignoring --kernels: %s is for %s.", kernels,
      for_cards ? "cards, and every layer runs on the CPU"
                : "CPU workers, and there is none; --devices cpu gives one"));
}

struct HostBytes {
  int64_t weights = 0;
  int64_t others = 0;
};

HostBytes HostBytesOf(const internal::Plan& plan, const Offer& offer) {
  HostBytes bytes;
  for (const Worker& worker : plan.workers()) {
    if (worker.host() != offer.host) continue;
    const internal::Budget& budget = worker.budget();
    bytes.others += budget.checkpoint_bytes() + budget.staging_bytes();
    if (worker.has_cuda()) continue;
    bytes.weights += budget.weight_bytes();
    bytes.others += budget.cache_bytes() + budget.scratch_bytes();
  }
  return bytes;
}

}  // namespace

void NoteShortfalls(const Outcome& outcome, Planned& planned) {
  NoteIdleDevices(outcome, planned);
  NoteSpill(outcome, planned.notices);
  NoteSizes(outcome, planned.notices);
  NoteIdleLoans(outcome, planned);
  NoteIdleKernels(outcome.options.kernels, planned);
}

std::string DescribeFullestCard(const ModelSpec& model, const Layout& layout,
                                const ExpertHosts& hosts,
                                const internal::Capacity& capacity) {
  std::string text;
  int64_t least_spare = std::numeric_limits<int64_t>::max();
  for (const StageLayout& stage : layout) {
    for (const auto& [device, share, budget] :
         MembersOf(model, stage, hosts, capacity)) {
      if (!device->is_card()) continue;
      const int64_t room = CardRoom(*device->card);
      if (room - DeviceBytes(budget) >= least_spare) continue;
      least_spare = room - DeviceBytes(budget);
      const bool by_tensor = stage.devices.size() > 1;
      text = absl::StrFormat(
          "%s %s (%s), which needs %s for its weights and %s for a context of "
          "%d tokens, but has room for %s. Give it a smaller share with -ts, "
          "or pass a smaller -c.",
          by_tensor ? "A split by tensor overfills"
                    : absl::StrFormat("-ts gives layers %d-%d to",
                                      stage.layers.begin, stage.layers.end - 1),
          device->name, device->card->name(),
          FormatBytes(budget.weight_bytes()),
          FormatBytes(budget.cache_bytes() + budget.scratch_bytes()),
          capacity.pages() * kPageTokens, FormatBytes(room));
    }
  }
  return text;
}

int64_t RamShortfall(const internal::Plan& plan, const Offer& offer) {
  const auto [weights, others] = HostBytesOf(plan, offer);
  return weights + others - offer.machine.memory_bytes;
}

std::string DescribeRamShortfall(const internal::Plan& plan,
                                 const Offer& offer) {
  const auto [weight_bytes, other_bytes] = HostBytesOf(plan, offer);
  const char* remedy = "Use a smaller model or a smaller quantisation.";
  if (weight_bytes < offer.machine.memory_bytes) {
    remedy = "Pass a smaller -c, -np or -ub.";
  } else if (std::ranges::any_of(plan.workers(), &Worker::machine)) {
    remedy = "Give it a smaller share with -ts, or use a smaller quantisation.";
  }
  return absl::StrFormat(
      "%s model needs %s for its weights and %s for a context of %d tokens, "
      "which is %s too much: %s has %s of memory. %s",
      std::ranges::any_of(plan.workers(), &Worker::has_cuda)
          ? "Beyond what the cards hold, the"
          : "The",
      FormatBytes(weight_bytes), FormatBytes(other_bytes),
      plan.capacity().pages() * kPageTokens,
      FormatBytes(RamShortfall(plan, offer)),
      offer.host.empty() ? "this machine" : offer.host,
      FormatBytes(offer.machine.memory_bytes), remedy);
}

}  // namespace motley

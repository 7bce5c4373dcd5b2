#include "coordinator/planner/planner.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/units.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

constexpr int kDefaultSlots = 4;
constexpr int kDefaultContext = 32768;
constexpr int kSmallestDefaultContext = 4096;
constexpr int kCheckpointsPerSlot = 2;

constexpr int kMaxContext = 1 << 24;
constexpr int kMaxSlots = 256;
constexpr int kMaxThreads = 1024;
constexpr int kMaxStepRows = 8192;

struct Placement {
  std::string device;
  Range layers;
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
  for (const double share : options.layer_shares) {
    if (share >= 0 && share < 1e15) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "-ts has the share %g. Pass numbers from 0 up, such as 3,1.", share));
  }
  return absl::OkStatus();
}

// Whether `name` is `kind`, alone or with a number: "cpu", "cuda:1", "CUDA1".
bool IsDevice(absl::string_view name, absl::string_view kind) {
  if (!absl::StartsWithIgnoreCase(name, kind)) return false;
  name.remove_prefix(kind.size());
  absl::ConsumePrefix(&name, ":");
  return std::ranges::all_of(name, absl::ascii_isdigit);
}

struct Candidate {
  size_t number;  // Its place in --devices, from 1.
  std::string device;
  double share;
};

// Pairs devices with shares, and leaves out those that cannot be used.
absl::StatusOr<std::vector<Candidate>> ChooseDevices(
    const PlanOptions& options, std::vector<std::string>& notices) {
  const size_t count = std::max<size_t>(options.devices.size(), 1);
  std::vector<double> shares = options.layer_shares;
  if (shares.size() > count) {
    notices.push_back(absl::StrFormat(
        "-ts has %d shares for %d device%s; the surplus is dropped.",
        shares.size(), count, count == 1 ? "" : "s"));
  }
  shares.resize(count);

  std::vector<Candidate> candidates;
  for (size_t i = 0; i < options.devices.size(); ++i) {
    const std::string& name = options.devices[i];
    const auto is = [&](absl::string_view kind) {
      return IsDevice(name, kind);
    };
    if (is("cpu")) {
      candidates.push_back({i + 1, absl::AsciiStrToLower(name), shares[i]});
    } else if (is("cuda") || is("vulkan") || is("rocm") || is("sycl")) {
      notices.push_back(absl::StrFormat(
          "Device %s is dropped: this build has only CPU workers.", name));
    } else if (!is("none")) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--devices has the unknown entry \"%s\". List one entry a worker, "
          "such as cpu,cpu.",
          name));
    }
  }
  if (candidates.empty()) candidates.push_back({1, "cpu", 1});
  if (std::ranges::max(candidates, {}, &Candidate::share).share == 0) {
    for (Candidate& candidate : candidates) candidate.share = 1;
  }
  return candidates;
}

std::vector<Placement> SplitLayers(const std::vector<Candidate>& candidates,
                                   int layers,
                                   std::vector<std::string>& notices) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.share;
  std::vector<Placement> placements;
  double so_far = 0;
  int begin = 0;
  for (const Candidate& candidate : candidates) {
    so_far += candidate.share;
    const auto end = static_cast<int>(std::lround(so_far / total * layers));
    if (end > begin) {
      placements.push_back({candidate.device, {begin, end}});
    } else {
      notices.push_back(absl::StrFormat(
          "Device %d (%s) is dropped: its share is no layer of the %d.",
          candidate.number, candidate.device, layers));
    }
    begin = end;
  }
  return placements;
}

internal::Capacity CapacityFor(const ModelSpec& model,
                               const PlanOptions& options, int context) {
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
      std::min({options.step_tokens, options.batch_tokens, kMaxStepRows}));
  return capacity;
}

internal::Budget BudgetFor(const ModelSpec& model, Range layers,
                           const internal::Capacity& capacity) {
  const Footprint footprint = FootprintOf(model, layers);
  const int64_t logits = layers.end == model.layers() ? model.vocabulary() : 0;
  internal::Budget budget;
  budget.set_weight_bytes(footprint.weight_bytes);
  budget.set_cache_bytes(footprint.page_bytes * capacity.pages() +
                         footprint.state_bytes * capacity.slots());
  // A step's input and output each have a copy on the host.
  const int64_t row_floats =
      footprint.scratch_floats_per_row + int64_t{2} * model.width();
  budget.set_scratch_bytes(
      int64_t{sizeof(float)} *
      (row_floats * capacity.step_rows() + 2 * logits * capacity.slots()));
  budget.set_checkpoint_bytes(footprint.state_bytes * capacity.checkpoints());
  return budget;
}

int64_t BytesBesideWeights(const internal::Budget& budget) {
  return budget.cache_bytes() + budget.scratch_bytes() +
         budget.checkpoint_bytes();
}

// Unless told, takes a context that needs at most a quarter of the memory that
// the weights leave.
int ChooseContext(const ModelSpec& model, const Machine& machine,
                  const PlanOptions& options) {
  if (options.context_tokens == 0) {
    return std::min(model.trained_context, kMaxContext);
  }
  if (options.context_tokens) return *options.context_tokens;
  const Footprint all = FootprintOf(model, {0, model.layers()});
  const int64_t allowance = (machine.memory_bytes - all.weight_bytes) / 4;
  int context = kDefaultContext * options.parallel.value_or(1);
  while (context > kSmallestDefaultContext &&
         context / kPageTokens * all.page_bytes > allowance) {
    context /= 2;
  }
  return context;
}

absl::Status CheckFits(const internal::Plan& plan, const Machine& machine,
                       std::vector<std::string>& notices) {
  int64_t weight_bytes = 0;
  int64_t other_bytes = 0;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    weight_bytes += worker.budget().weight_bytes();
    other_bytes += BytesBesideWeights(worker.budget());
  }
  if (weight_bytes + other_bytes <= machine.memory_bytes) {
    return absl::OkStatus();
  }
  const std::string shortfall = absl::StrFormat(
      "The model needs %s for its weights and %s for a context of %d tokens, "
      "but this machine has %s of memory. %s",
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
                                 const PlanOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  Planned planned;
  auto& [plan, notices] = planned;
  ASSIGN_OR_RETURN(const std::vector<Candidate> candidates,
                   ChooseDevices(options, notices));
  const std::vector<Placement> placements =
      SplitLayers(candidates, model.layers(), notices);
  const int stages = static_cast<int>(placements.size());

  *plan.mutable_capacity() =
      CapacityFor(model, options, ChooseContext(model, machine, options));
  if (options.context_tokens.value_or(0) / options.parallel.value_or(1) >
      model.trained_context) {
    notices.push_back(absl::StrFormat(
        "A request is held to the %d tokens that the model was trained on.",
        model.trained_context));
  }

  if (std::min(options.step_tokens, options.batch_tokens) > kMaxStepRows) {
    notices.push_back(absl::StrFormat("-ub is held to %d.", kMaxStepRows));
  }

  const int threads = options.threads.value_or(machine.cores);
  const bool take_turns = stages > 1 && stages * threads > machine.cores;
  plan.set_lanes(take_turns ? 1 : stages);
  plan.set_max_steps_in_flight(
      std::clamp(options.batch_tokens / plan.capacity().step_rows(),
                 plan.lanes(), stages + 1));
  plan.set_width(model.width());

  for (const auto& [device, layers] : placements) {
    internal::Stage& stage = *plan.add_stages();
    stage.mutable_layers()->set_begin(layers.begin);
    stage.mutable_layers()->set_end(layers.end);
    stage.add_members()->set_worker(plan.workers_size());

    internal::WorkerPlan& worker = *plan.add_workers();
    worker.set_name(device);
    worker.mutable_cpu()->set_threads(threads);
    worker.mutable_cpu()->set_kernels(options.kernels);
    worker.mutable_cpu()->set_takes_turns(take_turns);
    *worker.mutable_budget() = BudgetFor(model, layers, plan.capacity());
  }
  RETURN_IF_ERROR(CheckFits(plan, machine, notices));
  return planned;
}

std::vector<std::string> DescribePlan(const internal::Plan& plan) {
  const internal::Capacity& capacity = plan.capacity();
  std::vector<std::string> lines = {
      absl::StrFormat("Context: %d tokens a request, %d in all; %d at once",
                      capacity.sequence_tokens(),
                      capacity.pages() * kPageTokens, capacity.slots())};
  for (const internal::Stage& stage : plan.stages()) {
    const int index = stage.members(0).worker();
    const internal::WorkerPlan& worker = plan.workers(index);
    lines.push_back(absl::StrFormat(
        "Worker %d: %s, %d thread%s%s; layers %d-%d; %s of weights, %s of "
        "cache and scratch",
        index, worker.name(), worker.cpu().threads(),
        worker.cpu().threads() == 1 ? "" : "s",
        worker.cpu().takes_turns() ? " in turn" : "", stage.layers().begin(),
        stage.layers().end() - 1, FormatBytes(worker.budget().weight_bytes()),
        FormatBytes(BytesBesideWeights(worker.budget()))));
  }
  return lines;
}

}  // namespace motley

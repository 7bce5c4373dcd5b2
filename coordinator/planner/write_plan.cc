#include "coordinator/planner/write_plan.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "coordinator/planner/budget.h"

namespace motley {
namespace {

void Write(Range range, internal::Range& out) {
  out.set_begin(range.begin);
  out.set_end(range.end);
}

void Write(const Share& share, internal::StageMember& out) {
  Write(share.tokens, *out.mutable_tokens());
  out.set_experts_at_once(share.ferrying.experts_at_once);
  out.set_dock_bytes(share.ferrying.dock_bytes);
  for (const LayerShare& layer : share.layers) {
    internal::LayerShare& to = *out.add_layers();
    Write(layer.heads, *to.mutable_heads());
    Write(layer.hidden, *to.mutable_hidden());
    Write(layer.routed_hidden, *to.mutable_routed_hidden());
    to.set_cached_experts(layer.cached_experts);
    to.set_streamed(layer.streamed);
  }
}

internal::WorkerPlan WorkerFor(const Device& device,
                               internal::WorkerPlan::Part part,
                               const PlanOptions& options) {
  internal::WorkerPlan worker;
  worker.set_name(device.name);
  worker.set_machine(device.machine);
  worker.set_host(device.offer->host);
  worker.set_part(part);
  const bool plain = options.kernels == "plain";
  if (device.is_card()) {
    *worker.mutable_cuda()->mutable_card() = *device.card;
    worker.mutable_cuda()->set_plain(plain);
  } else {
    worker.mutable_cpu()->set_kernels(plain ? "auto" : options.kernels);
  }
  return worker;
}

void AddBudget(const internal::Budget& budget, internal::WorkerPlan& worker) {
  internal::Budget& sum = *worker.mutable_budget();
  sum.set_weight_bytes(sum.weight_bytes() + budget.weight_bytes());
  sum.set_cache_bytes(sum.cache_bytes() + budget.cache_bytes());
  sum.set_scratch_bytes(sum.scratch_bytes() + budget.scratch_bytes());
  sum.set_checkpoint_bytes(sum.checkpoint_bytes() + budget.checkpoint_bytes());
  sum.set_staging_bytes(sum.staging_bytes() + budget.staging_bytes());
  sum.set_page_bytes(sum.page_bytes() + budget.page_bytes());
  sum.set_state_bytes(sum.state_bytes() + budget.state_bytes());
}

// Adds what a worker has in one stage to what it has in those before.
void AddSeat(const StageLayout& stage, Range hosted, const Member& member,
             internal::WorkerPlan& worker) {
  if (worker.part() == internal::WorkerPlan::EXPERTS ||
      worker.part() == internal::WorkerPlan::PROMPTS) {
    if (worker.has_layers()) hosted.begin = worker.layers().begin();
    Write(hosted, *worker.mutable_layers());
  } else if (absl::c_linear_search(stage.devices, member.device)) {
    Write(stage.layers, *worker.mutable_layers());
  }
  for (const LayerShare& layer : member.share.layers) {
    worker.set_cached_experts(worker.cached_experts() + layer.cached_experts);
  }
  AddBudget(member.budget, worker);
}

// A slot holds a step's residual stream, or the logits that a member posts.
int64_t BoardFloats(const ModelSpec& model, const std::vector<Member>& members,
                    const internal::Capacity& capacity) {
  int64_t floats = int64_t{capacity.step_rows()} * model.width();
  for (size_t m = 1; m < members.size(); ++m) {
    floats = std::max(
        floats, int64_t{HeadRowsOf(capacity)} * members[m].share.tokens.size());
  }
  return floats;
}

}  // namespace

internal::Plan WritePlan(const ModelSpec& model, const Layout& layout,
                         const ExpertHosts& hosts,
                         const internal::Capacity& capacity,
                         const PlanOptions& options) {
  using Worker = internal::WorkerPlan;
  internal::Plan plan;
  *plan.mutable_capacity() = capacity;
  plan.set_width(model.width());
  plan.set_vocabulary(model.vocabulary());
  plan.set_key_type(static_cast<int>(options.cache.keys));
  plan.set_value_type(static_cast<int>(options.cache.values));
  if (capacity.draft_rows() > 0) {
    plan.set_drafting(model.drafter ? internal::Plan::MTP
                                    : internal::Plan::NGRAM);
    plan.set_least_drafts(options.least_drafts);
  }
  for (const RotaryPair& pair : model.rotary) {
    internal::RotaryPair& out = *plan.add_rotary();
    out.set_frequency(pair.frequency);
    out.set_axis(pair.axis);
    out.set_length(pair.length);
  }
  std::vector<const Device*> devices;  // One for each worker.
  const auto worker_on = [&](const Device* device, Worker::Part part_if_new) {
    const auto found = std::ranges::find_if(devices, [&](const Device* other) {
      return device->is_card() ? other->card == device->card : other == device;
    });
    const auto index = static_cast<int>(found - devices.begin());
    if (found == devices.end()) {
      devices.push_back(device);
      *plan.add_workers() = WorkerFor(*device, part_if_new, options);
    }
    return index;
  };
  for (const StageLayout& stage : layout) {
    for (const Device* device : stage.devices) {
      worker_on(device,
                stage.devices.size() > 1 ? Worker::TENSORS : Worker::LAYERS);
    }
  }
  for (const StageLayout& stage : layout) {
    for (const Loan& loan : stage.loans) worker_on(loan.card, Worker::PROMPTS);
  }

  for (const StageLayout& stage : layout) {
    const std::vector<Member> members =
        MembersOf(model, stage, hosts, capacity);
    internal::Stage& out = *plan.add_stages();
    Write(stage.layers, *out.mutable_layers());
    out.set_board_floats(BoardFloats(model, members, capacity));
    out.set_stream_rows(stage.stream_rows);
    for (const Member& member : members) {
      const int worker = worker_on(member.device, Worker::EXPERTS);
      AddSeat(stage, HostedLayers(stage, hosts), member,
              *plan.mutable_workers(worker));
      internal::StageMember& seat = *out.add_members();
      seat.set_worker(worker);
      *seat.mutable_budget() = member.budget;
      Write(member.share, seat);
    }
  }
  return plan;
}

void SeatEncoder(const EncoderNeeds& needs, const Device& device,
                 const PlanOptions& options, internal::Plan& plan) {
  using Worker = internal::WorkerPlan;
  const auto suits = [&](const Worker& worker) {
    if (device.is_card()) return worker.name() == device.name;
    return worker.has_cpu() && worker.machine() == 0 &&
           worker.part() != Worker::EXPERTS;
  };
  const auto index = static_cast<int>(absl::c_find_if(plan.workers(), suits) -
                                      plan.workers().begin());
  if (index == plan.workers_size()) {
    Worker& added = *plan.add_workers();
    added = WorkerFor(device, Worker::IMAGES, options);
    if (added.has_cpu()) {
      added.mutable_cpu()->set_threads(
          device.offer->threads.value_or(device.offer->machine.cores));
    }
  }
  internal::Encoder& encoder = *plan.mutable_encoder();
  encoder.set_path(needs.path);
  encoder.set_worker(index);
  encoder.set_min_tokens(needs.min_tokens);
  encoder.set_max_tokens(needs.max_tokens);
  *encoder.mutable_budget() = EncoderBudget(needs, device.is_card());
  AddBudget(encoder.budget(), *plan.mutable_workers(index));
}

}  // namespace motley

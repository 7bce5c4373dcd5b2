#include "coordinator/planner/write_plan.h"

#include <algorithm>
#include <vector>

namespace motley {
namespace {

void Write(Range range, internal::Range& out) {
  out.set_begin(range.begin);
  out.set_end(range.end);
}

void Write(const Share& share, internal::StageMember& out) {
  Write(share.tokens, *out.mutable_tokens());
  for (const LayerShare& layer : share.layers) {
    internal::LayerShare& to = *out.add_layers();
    Write(layer.heads, *to.mutable_heads());
    Write(layer.hidden, *to.mutable_hidden());
    Write(layer.routed_hidden, *to.mutable_routed_hidden());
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

// Adds what a worker has in one stage to what it has in those before.
void AddSeat(Range layers, const internal::Budget& budget,
             internal::WorkerPlan& worker) {
  if (worker.has_layers()) layers.begin = worker.layers().begin();
  Write(layers, *worker.mutable_layers());
  internal::Budget& sum = *worker.mutable_budget();
  sum.set_weight_bytes(sum.weight_bytes() + budget.weight_bytes());
  sum.set_cache_bytes(sum.cache_bytes() + budget.cache_bytes());
  sum.set_scratch_bytes(sum.scratch_bytes() + budget.scratch_bytes());
  sum.set_checkpoint_bytes(sum.checkpoint_bytes() + budget.checkpoint_bytes());
  sum.set_staging_bytes(sum.staging_bytes() + budget.staging_bytes());
}

// A slot holds a step's residual stream, or the logits that a member posts.
int64_t BoardFloats(const ModelSpec& model, const std::vector<Member>& members,
                    const internal::Capacity& capacity) {
  int64_t floats = int64_t{capacity.step_rows()} * model.width();
  for (size_t m = 1; m < members.size(); ++m) {
    floats = std::max(
        floats, int64_t{capacity.slots()} * members[m].share.tokens.size());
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
  for (const RotaryPair& pair : model.rotary) {
    internal::RotaryPair& out = *plan.add_rotary();
    out.set_frequency(pair.frequency);
    out.set_axis(pair.axis);
    out.set_length(pair.length);
  }
  for (const StageLayout& stage : layout.stages) {
    for (const Device* device : stage.devices) {
      *plan.add_workers() = WorkerFor(
          *device, stage.devices.size() > 1 ? Worker::TENSORS : Worker::LAYERS,
          options);
    }
  }

  const int first_host = plan.workers_size();
  int first_device = 0;
  for (const StageLayout& stage : layout.stages) {
    const std::vector<Member> members =
        MembersOf(model, stage, hosts, capacity);
    const int devices = static_cast<int>(stage.devices.size());
    internal::Stage& out = *plan.add_stages();
    Write(stage.layers, *out.mutable_layers());
    out.set_board_floats(BoardFloats(model, members, capacity));
    for (int m = 0; m < std::ssize(members); ++m) {
      const int host = m - devices;
      const int worker = host < 0 ? first_device + m : first_host + host;
      if (worker == plan.workers_size()) {
        *plan.add_workers() =
            WorkerFor(hosts.devices[host], Worker::EXPERTS, options);
      }
      Range layers = stage.layers;
      if (host >= 0) layers.end = std::min(layers.end, hosts.layers);
      AddSeat(layers, members[m].budget, *plan.mutable_workers(worker));
      internal::StageMember& member = *out.add_members();
      member.set_worker(worker);
      Write(members[m].share, member);
    }
    first_device += devices;
  }
  return plan;
}

}  // namespace motley

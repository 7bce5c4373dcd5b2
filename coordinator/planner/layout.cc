#include "coordinator/planner/layout.h"

#include <algorithm>
#include <variant>

#include "coordinator/planner/budget.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

// One expert's largest matrix, on a card or as the hosts have it: each pads its
// rows to a multiple of 16.
int64_t LargestMatrixBytes(const BlockSpec& block, int hosts) {
  const auto& [gate, up, down] = std::get<MoeSpec>(block.feed_forward).routed;
  int64_t bytes = 0;
  for (const WeightSource* w : {&gate, &up, &down}) {
    bytes =
        std::max({bytes, CardMatrixBytes(w->type, w->rows(), w->cols),
                  (w->rows() + 15 * hosts) * PackedBytesOf(w->type, w->cols)});
  }
  return bytes;
}

void AddLoan(const ModelSpec& model, Range hosted, int hosts, const Loan& loan,
             Share& share) {
  share.ferrying.experts_at_once = loan.experts_at_once;
  for (int layer = hosted.begin; layer < hosted.end; ++layer) {
    LayerShare& own = share.layers[layer - hosted.begin];
    own.streamed = loan.streams;
    if (loan.cached_layers.Contains(layer)) {
      own.cached_experts = loan.cached_experts;
    }
    share.ferrying.dock_bytes = std::max(
        share.ferrying.dock_bytes,
        loan.experts_at_once * LargestMatrixBytes(model.blocks[layer], hosts));
  }
}

}  // namespace

bool StageLayout::Has(const Device& card) const {
  return std::ranges::count(devices, card.card, &Device::card) > 0;
}

Range HostedLayers(const StageLayout& stage, const ExpertHosts& hosts) {
  const auto [begin, end] = stage.layers;
  const bool served =
      hosts.serve_cpus || std::ranges::any_of(stage.devices, &Device::is_card);
  return {begin, served ? std::clamp(hosts.layers, begin, end) : begin};
}

std::vector<Member> MembersOf(const ModelSpec& model, const StageLayout& stage,
                              const ExpertHosts& hosts,
                              const internal::Capacity& capacity) {
  std::vector<const Device*> devices = stage.devices;
  Division division = {.weights = stage.weights};
  const Range hosted = HostedLayers(stage, hosts);
  if (hosted.size() > 0) {
    for (const Device& host : hosts.devices) devices.push_back(&host);
    division.expert_hosts = static_cast<int>(hosts.devices.size());
    division.hosted_layers = hosts.layers;
  }
  std::vector<Share> shares = Divide(model, stage.layers, division);
  for (const Loan& loan : stage.loans) {
    if (!stage.Has(*loan.card)) {
      devices.push_back(loan.card);
      shares.push_back({std::vector<LayerShare>(stage.layers.size())});
    }
    const auto own = std::ranges::find(devices, loan.card->card, &Device::card);
    AddLoan(model, hosted, division.expert_hosts, loan,
            shares[own - devices.begin()]);
  }

  std::vector<Member> members;
  for (int m = 0; m < std::ssize(shares); ++m) {
    internal::Budget budget = (devices[m]->is_card() ? CardBudget : CpuBudget)(
        TakeShare(model, stage.layers, shares[m]), stage.layers, capacity,
        RoleOf(shares, m));
    budget.set_scratch_bytes(budget.scratch_bytes() +
                             LoanScratchBytes(shares[m], model.experts()));
    members.push_back({devices[m], shares[m], budget});
  }
  return members;
}

}  // namespace motley

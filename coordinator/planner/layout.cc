#include "coordinator/planner/layout.h"

#include <algorithm>
#include <variant>

#include "coordinator/planner/budget.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

// The shares are those that the layers would have in a stage of the whole
// model. So a layer's memory and time do not depend on where stages are cut.
std::vector<Share> SharesOf(const ModelSpec& model, const StageLayout& stage,
                            Range hosted, int hosts) {
  const Range all = {0, model.layers()};
  const std::vector<Share> resident = Divide(model, all, {stage.weights});
  std::vector<Share> shares =
      Divide(model, all, {stage.weights, hosts, all.end});
  for (size_t m = 0; m < shares.size(); ++m) {
    std::vector<LayerShare>& layers = shares[m].layers;
    for (int l = hosted.end; l < stage.layers.end; ++l) {
      layers[l] = m < resident.size() ? resident[m].layers[l] : LayerShare();
    }
    layers.resize(stage.layers.end);
    layers.erase(layers.begin(), layers.begin() + stage.layers.begin);
    if (stage.layers.end < all.end) shares[m].tokens = {};
  }
  return shares;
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

// Each host pads its rows to a multiple of 16.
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
  const Range hosted = HostedLayers(stage, hosts);
  const int host_count =
      hosted.size() > 0 ? static_cast<int>(hosts.devices.size()) : 0;
  for (int h = 0; h < host_count; ++h) devices.push_back(&hosts.devices[h]);
  std::vector<Share> shares = SharesOf(model, stage, hosted, host_count);
  for (const Loan& loan : stage.loans) {
    if (!stage.Has(*loan.card)) {
      devices.push_back(loan.card);
      shares.push_back({std::vector<LayerShare>(stage.layers.size())});
    }
    const auto own = std::ranges::find(devices, loan.card->card, &Device::card);
    AddLoan(model, hosted, host_count, loan, shares[own - devices.begin()]);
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

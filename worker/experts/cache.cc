#include "worker/experts/cache.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/units.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

// Starting an upload takes the host some tens of microseconds.
constexpr int kLargestBatch = 64;

}  // namespace

ExpertCache::ExpertCache(Backend& backend, Ferry& ferry, int layers,
                         int experts, Loader& loader)
    : backend_(backend),
      ferry_(ferry),
      experts_(experts),
      places_(int64_t{layers} * experts, kElsewhere),
      uses_(places_.size()),
      device_places_(loader.Allocate<int32_t>(std::ssize(places_))),
      device_uses_(loader.Allocate<int32_t>(std::ssize(uses_))) {}

void ExpertCache::AddLayer(const HostedExperts& experts, int places,
                           std::vector<absl::Span<int32_t>> host_places,
                           Loader& loader, MoeLayer& layer) {
  std::array<Weights, 3> pool;
  for (size_t i = 0; i < pool.size(); ++i) {
    Weights& w = pool[i] = experts[i].shape;
    w.matrices = places;
    w.data = loader.Allocate<std::byte>(
        places * CardMatrixBytes(w.type, w.rows, w.cols));
  }
  if (!loader.status().ok()) return;
  const int64_t first = std::ssize(layers_) * experts_;
  layer.routed = {pool[0], pool[1], pool[2]};
  layer.loan = {.places = device_places_ + first, .uses = device_uses_ + first};
  layers_.push_back(
      {experts, pool, std::move(host_places), CachePolicy(experts_, places)});
}

void ExpertCache::BeginStep() {
  if (under_way_ > 0 && !ferry_.Delivered()) {
    batch_ = std::max(batch_ * 3 / 4, 1);
    return;
  }
  const int arrived = std::exchange(under_way_, 0);
  if (arrived >= batch_) batch_ = std::min(batch_ + 1, kLargestBatch);
  totals_.uploads += arrived;
  for (Layer& layer : layers_) layer.policy.FinishSwaps();
  ChooseUploads();
  // The first step finds empty places, and so writes the card's table.
  if (arrived > 0 || !chosen_.empty()) Publish();
}

// The layers take turns, until none wants more.
void ExpertCache::ChooseUploads() {
  for (size_t content = 0;
       content < layers_.size() && std::ssize(chosen_) < batch_;) {
    Layer& layer = layers_[next_layer_++ % layers_.size()];
    if (const auto swap = layer.policy.StartSwap()) {
      chosen_.push_back({&layer, *swap});
      content = 0;
    } else {
      ++content;
    }
  }
}

void ExpertCache::Publish() {
  auto next = places_.begin();
  for (const Layer& layer : layers_) {
    const absl::Span<const int32_t> places = layer.policy.places();
    next = std::ranges::copy(places, next).out;
    for (const absl::Span<int32_t> host : layer.host_places) {
      for (int e = 0; e < experts_; ++e) {
        host[e] = places[e] == kElsewhere ? e : kElsewhere;
      }
    }
  }
  backend_.Upload(places_.data(), SizeInBytes(places_), device_places_);
}

// The step's own input is ahead of these uploads on the link, and the card is
// at work while the host starts them.
void ExpertCache::EndStep() {
  backend_.Download(device_uses_, SizeInBytes(uses_), uses_.data());
  backend_.Clear({reinterpret_cast<float*>(device_uses_),
                  static_cast<int>(layers_.size()), experts_});
  for (const auto& [layer, swap] : chosen_) {
    for (size_t i = 0; i < layer->pool.size(); ++i) {
      ferry_.Deliver(layer->hosted[i], swap.expert, layer->pool[i], swap.place);
    }
    ++under_way_;
  }
  chosen_.clear();
}

void ExpertCache::Learn(int rows) {
  absl::Span<const int32_t> rest = uses_;
  for (Layer& layer : layers_) {
    totals_.hits += layer.policy.Note(rest.first(experts_), rows);
    rest.remove_prefix(experts_);
  }
  totals_.lookups += std::reduce(uses_.begin(), uses_.end(), int64_t{0});
}

}  // namespace motley

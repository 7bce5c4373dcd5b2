#include "worker/experts/loans.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "glog/logging.h"

namespace motley {
namespace {

HostedWeights ShapeOf(const WeightSource& source, int experts) {
  return {{source.type, nullptr, experts, source.rows(), source.cols}};
}

MoeLayer& MoeOf(std::optional<HalfLayer>& layer) {
  return std::get<MoeLayer>(layer.value().body);
}

// Leaves only the shared expert, if there is one.
void DropRouted(std::optional<HalfLayer>& layer) {
  MoeOf(layer).router = {};
  if (MoeOf(layer).shared.up.rows == 0) layer.reset();
}

}  // namespace

Loans::Loans(Backend& backend, Terms terms, int experts, Loader& loader)
    : terms_(std::move(terms)) {
  const Share& share = terms_.share;
  if (!share.borrows()) return;
  ferry_ = loader.MakeFerry(share.ferrying.dock_bytes);
  if (ferry_ == nullptr) return;
  if (share.cached_layers() > 0) {
    cache_ = std::make_unique<ExpertCache>(
        backend, *ferry_, share.cached_layers(), experts, loader);
  }
  if (share.streams()) {
    stream_ = std::make_unique<ExpertStream>(backend, *ferry_, share.ferrying,
                                             experts, loader);
  }
}

BlockSpec Loans::WithoutLoan(int layer, BlockSpec block) const {
  if (Lends(layer) || Borrows(layer)) {
    std::get<MoeSpec>(block.feed_forward).routed = {};
  }
  return block;
}

Loans::Forms Loans::Complete(int layer, const BlockSpec& block,
                             const std::optional<HalfLayer>& feed_forward,
                             Loader& loader) {
  Forms forms = {feed_forward, feed_forward};
  if (!loader.status().ok() || !(Lends(layer) || Borrows(layer))) return forms;
  const auto& spec = std::get<MoeSpec>(block.feed_forward);
  if (Lends(layer)) {
    ExpertStore& store = terms_.stores.front();
    MoeOf(forms.usual).routed = store.Fill(layer, spec.routed, loader);
    MoeOf(forms.usual).loan.places = store.places(layer).data();
    forms.streamed.reset();
    return forms;
  }

  const int count = spec.router.rows();
  HostedExperts experts = {ShapeOf(spec.routed.gate, count),
                           ShapeOf(spec.routed.up, count),
                           ShapeOf(spec.routed.down, count)};
  std::vector<absl::Span<int32_t>> host_places;
  for (const ExpertStore& store : terms_.stores) {
    store.AddSlices(layer, experts);
    if (!store.places(layer).empty())
      host_places.push_back(store.places(layer));
  }
  borrowed_.insert(borrowed_.end(), experts.begin(), experts.end());

  const LayerShare& share = terms_.share.layers[layer];
  if (share.cached_experts > 0) {
    cache_->AddLayer(experts, share.cached_experts, std::move(host_places),
                     loader, MoeOf(forms.usual));
  } else {
    DropRouted(forms.usual);
  }
  if (share.streamed) {
    stream_->AddLayer(experts, MoeOf(forms.streamed));
  } else {
    DropRouted(forms.streamed);
  }
  return forms;
}

void Loans::FinishLoading() {
  if (ferry_ == nullptr) {
    for (ExpertStore& store : terms_.stores) store.MarkFull();
    return;
  }
  for (const ExpertStore& store : terms_.stores) store.AwaitFull();
  const auto pin = [&](const HostedWeights& w) { return ferry_->Pin(w); };
  LOG_IF(ERROR, !std::ranges::all_of(borrowed_, pin))
      << "CUDA cannot pin the hosts' experts, so bringing them to a card holds "
         "up its steps. Free some RAM, or pass --expert-cache 0 "
         "--stream-on none.";
}

void Loans::BeginStep(int rows) {
  if (UsesCache(rows)) cache_->BeginStep();
  if (stream_ && Streams(rows)) stream_->BeginStep();
}

void Loans::EndStep(int rows) {
  if (UsesCache(rows)) cache_->EndStep();
}

void Loans::Learn(int rows) {
  if (UsesCache(rows)) cache_->Learn(rows);
}

Loans::Totals Loans::totals() const {
  return {cache_ ? cache_->totals() : ExpertCache::Totals{},
          stream_ ? stream_->streamed_bytes() : 0};
}

}  // namespace motley

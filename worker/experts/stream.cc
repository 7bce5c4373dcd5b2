#include "worker/experts/stream.h"

#include <algorithm>
#include <numeric>

#include "glog/logging.h"

namespace motley {
namespace {

std::vector<int32_t> Window(int experts, int at_once) {
  std::vector<int32_t> window(int64_t{2} * experts, kElsewhere);
  std::iota(window.begin() + experts, window.begin() + experts + at_once, 0);
  return window;
}

}  // namespace

ExpertStream::ExpertStream(Backend& backend, Ferry& ferry,
                           const Ferrying& ferrying, int experts,
                           Loader& loader)
    : backend_(backend),
      ferry_(ferry),
      experts_(experts),
      at_once_(ferrying.experts_at_once),
      converted_(loader.Allocate<std::byte>(ferrying.dock_bytes)),
      window_(loader.Upload(Window(experts_, at_once_))) {}

void ExpertStream::AddLayer(const HostedExperts& experts, MoeLayer& layer) {
  for (const HostedWeights& tensor : experts) {
    for (int first = 0; first < experts_; first += at_once_) {
      parts_.push_back(
          {tensors_.size(), {first, std::min(first + at_once_, experts_)}});
    }
    tensors_.push_back(tensor);
  }
  layer.routed = {experts[0].shape, experts[1].shape, experts[2].shape};
  layer.loan = {.feed = this};
}

void ExpertStream::BeginStep() {
  next_ = 0;
  for (int part = 0; part < Ferry::kDocks; ++part) Fetch(part);
}

void ExpertStream::Multiply(ConstMatrix in, Routes routes,
                            const Product& product, Scratch scratch) {
  const Routes placed = scratch.TakeRoutes(routes.rows, routes.per_row);
  for (int done = 0; done < experts_; ++next_) {
    const auto [tensor, experts] = parts_[next_];
    Weights weights = tensors_[tensor].shape;
    CHECK_EQ(weights.rows, product.weights.rows);
    weights.data = converted_;
    weights.matrices = experts.size();
    ferry_.Unload(static_cast<int>(next_ % Ferry::kDocks), weights);
    Fetch(next_ + Ferry::kDocks);
    backend_.PlaceRoutes(routes, window_ + experts_ - experts.begin,
                         /*uses=*/nullptr, placed);
    backend_.ExpertMatMul(in, placed, {{weights, product.out}});
    done = experts.end;
  }
}

void ExpertStream::Fetch(size_t part) {
  if (part >= parts_.size()) return;
  const auto [tensor, experts] = parts_[part];
  ferry_.Fetch(tensors_[tensor], experts,
               static_cast<int>(part % Ferry::kDocks));
  streamed_bytes_ += experts.size() * tensors_[tensor].matrix_bytes();
}

}  // namespace motley

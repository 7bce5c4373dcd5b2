#include "worker/layers/layers.h"

namespace motley {
namespace {

// Needs only the rows and their routes, so it could run anywhere.
void AddRoutedExperts(Backend& backend, const SwiGluLayer& experts,
                      ExpertFeed* feed, ConstMatrix in, Routes routes,
                      Matrix out, Scratch scratch) {
  const Matrix gate = scratch.TakeMatrix(routes.size(), experts.gate.rows);
  const Matrix hidden = scratch.TakeMatrix(routes.size(), experts.up.rows);
  const Matrix results = scratch.TakeMatrix(routes.size(), out.cols);
  const auto multiply = [&](ConstMatrix x,
                            std::initializer_list<Product> products) {
    if (feed == nullptr) return backend.ExpertMatMul(x, routes, products);
    for (const Product& p : products) feed->Multiply(x, routes, p, scratch);
  };
  multiply(in, {{experts.gate, gate}, {experts.up, hidden}});
  backend.Gate(Activation::kSilu, gate, hidden);
  multiply(hidden, {{experts.down, results}});
  backend.AddRouted(results, routes, out);
}

}  // namespace

SwiGluLayer LoadLayer(const SwiGluSpec& spec, Loader& loader,
                      SequenceCache& /*cache*/) {
  return {.gate = loader.LoadWeights(spec.gate),
          .up = loader.LoadWeights(spec.up),
          .down = loader.LoadWeights(spec.down)};
}

MoeLayer LoadLayer(const MoeSpec& spec, Loader& loader, SequenceCache& cache) {
  return {
      .experts_per_row = spec.experts_per_row,
      .router = loader.LoadWeights(spec.router),
      .shared_gate = loader.LoadWeights(spec.shared_gate),
      .shared = LoadLayer(spec.shared.value_or(SwiGluSpec{}), loader, cache),
      .routed = LoadLayer(spec.routed, loader, cache)};
}

void Forward(Backend& backend, const Pass& /*pass*/, const SwiGluLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch) {
  const Matrix gate = scratch.TakeMatrix(in.rows, layer.gate.rows);
  const Matrix hidden = scratch.TakeMatrix(in.rows, layer.up.rows);
  backend.MatMul(in, {{layer.gate, gate}, {layer.up, hidden}});
  backend.Gate(Activation::kSilu, gate, hidden);
  backend.MatMul(hidden, {{layer.down, out, /*accumulate=*/true}});
}

void Forward(Backend& backend, const Pass& /*pass*/, const MoeLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch) {
  const SwiGluLayer& shared = layer.shared;
  const Matrix logits = scratch.TakeMatrix(in.rows, layer.router.rows);
  const Matrix share = scratch.TakeMatrix(in.rows, layer.shared_gate.rows);
  const Matrix gate = scratch.TakeMatrix(in.rows, shared.gate.rows);
  const Matrix hidden = scratch.TakeMatrix(in.rows, shared.up.rows);
  backend.MatMul(in, {{layer.router, logits},
                      {layer.shared_gate, share},
                      {shared.gate, gate},
                      {shared.up, hidden}});
  if (shared.up.rows > 0) {
    backend.Gate(Activation::kSilu, gate, hidden);
    backend.Gate(Activation::kSigmoid, share, hidden);
    backend.MatMul(hidden, {{shared.down, out, /*accumulate=*/true}});
  }
  if (layer.router.rows == 0) return;

  const Routes routes = scratch.TakeRoutes(in.rows, layer.experts_per_row);
  backend.ChooseRoutes(logits, routes);
  const auto [places, uses, feed] = layer.loan;
  if (places != nullptr) backend.PlaceRoutes(routes, places, uses, routes);
  AddRoutedExperts(backend, layer.routed, feed, in, routes, out, scratch);
}

}  // namespace motley

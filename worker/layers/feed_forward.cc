#include "worker/layers/half_layer.h"

namespace motley {
namespace {

struct SwiGlu {
  SwiGlu(const SwiGluSpec& spec, Loader& loader)
      : gate(loader.LoadWeights(spec.gate)),
        up(loader.LoadWeights(spec.up)),
        down(loader.LoadWeights(spec.down)) {}

  Weights gate, up, down;
};

class DenseLayer final : public HalfLayer {
 public:
  DenseLayer(const SwiGluSpec& spec, Loader& loader) : weights_(spec, loader) {}

  void Forward(const Pass& pass, ConstMatrix in, Matrix out,
               Scratch scratch) const override {
    Backend& backend = pass.backend;
    const Matrix gate = scratch.TakeMatrix(in.rows, weights_.gate.rows);
    const Matrix hidden = scratch.TakeMatrix(in.rows, weights_.up.rows);
    backend.MatMul(in, {{weights_.gate, gate}, {weights_.up, hidden}});
    backend.Gate(Activation::kSilu, gate, hidden);
    backend.MatMul(hidden, {{weights_.down, out, /*accumulate=*/true}});
  }

 private:
  SwiGlu weights_;
};

class MoeLayer final : public HalfLayer {
 public:
  MoeLayer(const MoeSpec& spec, Loader& loader)
      : experts_per_row_(spec.experts_per_row),
        router_(loader.LoadWeights(spec.router)),
        shared_gate_(loader.LoadWeights(spec.shared_gate)),
        shared_(spec.shared.value_or(SwiGluSpec{}), loader),
        routed_(spec.routed, loader) {}

  void Forward(const Pass& pass, ConstMatrix in, Matrix out,
               Scratch scratch) const override {
    Backend& backend = pass.backend;
    const Matrix logits = scratch.TakeMatrix(in.rows, router_.rows);
    const Matrix share = scratch.TakeMatrix(in.rows, shared_gate_.rows);
    const Matrix gate = scratch.TakeMatrix(in.rows, shared_.gate.rows);
    const Matrix hidden = scratch.TakeMatrix(in.rows, shared_.up.rows);
    backend.MatMul(in, {{router_, logits},
                        {shared_gate_, share},
                        {shared_.gate, gate},
                        {shared_.up, hidden}});
    const Routes routes = scratch.TakeRoutes(in.rows, experts_per_row_);
    backend.ChooseRoutes(logits, routes);

    if (shared_.up.rows > 0) {
      backend.Gate(Activation::kSilu, gate, hidden);
      backend.Gate(Activation::kSigmoid, share, hidden);
      backend.MatMul(hidden, {{shared_.down, out, /*accumulate=*/true}});
    }
    AddRoutedExperts(backend, in, routes, out, scratch);
  }

 private:
  // Needs only the rows and their routes, so it could run anywhere.
  void AddRoutedExperts(Backend& backend, ConstMatrix in, Routes routes,
                        Matrix out, Scratch scratch) const {
    const Matrix gate = scratch.TakeMatrix(routes.size(), routed_.gate.rows);
    const Matrix hidden = scratch.TakeMatrix(routes.size(), routed_.up.rows);
    const Matrix results = scratch.TakeMatrix(routes.size(), out.cols);
    backend.ExpertMatMul(in, routes,
                         {{routed_.gate, gate}, {routed_.up, hidden}});
    backend.Gate(Activation::kSilu, gate, hidden);
    backend.ExpertMatMul(hidden, routes, {{routed_.down, results}});
    backend.AddRouted(results, routes, out);
  }

  int experts_per_row_;
  Weights router_, shared_gate_;
  SwiGlu shared_, routed_;
};

}  // namespace

std::unique_ptr<HalfLayer> LoadHalfLayer(const SwiGluSpec& spec, Loader& loader,
                                         SequenceCache& /*cache*/) {
  return std::make_unique<DenseLayer>(spec, loader);
}

std::unique_ptr<HalfLayer> LoadHalfLayer(const MoeSpec& spec, Loader& loader,
                                         SequenceCache& /*cache*/) {
  return std::make_unique<MoeLayer>(spec, loader);
}

}  // namespace motley

#include "model/architectures/footprint.h"
#include "worker/layers/half_layer.h"

namespace motley {
namespace {

class DeltaNetLayer final : public HalfLayer {
 public:
  DeltaNetLayer(const DeltaNetSpec& spec, Loader& loader, SequenceCache& cache)
      : key_heads_(spec.key_heads),
        value_heads_(spec.value_heads),
        head_size_(spec.head_size),
        qkv_(loader.LoadWeights(spec.qkv)),
        gate_(loader.LoadWeights(spec.gate)),
        alpha_(loader.LoadWeights(spec.alpha)),
        beta_(loader.LoadWeights(spec.beta)),
        output_(loader.LoadWeights(spec.output)),
        taps_(loader.LoadTransposed(spec.conv)),
        alpha_bias_(loader.LoadVector(spec.alpha_bias)),
        decay_rate_(loader.LoadVector(spec.decay_rate)),
        norm_(loader.LoadVector(spec.norm)),
        conv_states_(cache.AddStates(ConvStateFloats(spec), loader)),
        memories_(cache.AddStates(MemoryFloats(spec), loader)) {}

  void Forward(const Pass& pass, ConstMatrix in, Matrix out,
               Scratch scratch) const override {
    Backend& backend = pass.backend;
    const Matrix projected = scratch.TakeMatrix(in.rows, qkv_.rows);
    const Matrix gate = scratch.TakeMatrix(in.rows, gate_.rows);
    const Matrix alpha = scratch.TakeMatrix(in.rows, value_heads_);
    const Matrix beta = scratch.TakeMatrix(in.rows, value_heads_);
    backend.MatMul(
        in, {{qkv_, projected}, {gate_, gate}, {alpha_, alpha}, {beta_, beta}});

    const Matrix qkv = scratch.TakeMatrix(in.rows, qkv_.rows);
    const Matrix mixed = scratch.TakeMatrix(in.rows, gate_.rows);
    backend.Convolve(pass.batch, projected, taps_, conv_states_, qkv);
    backend.DeltaRule(pass.batch,
                      {key_heads_, value_heads_, head_size_, pass.norm_epsilon,
                       qkv, alpha, beta, alpha_bias_, decay_rate_},
                      memories_, mixed);

    const Matrix heads = mixed.WithCols(head_size_);
    backend.RmsNorm(heads, norm_, pass.norm_epsilon, heads);
    backend.Gate(Activation::kSilu, gate, mixed);
    backend.MatMul(mixed, {{output_, out, /*accumulate=*/true}});
  }

 private:
  int key_heads_, value_heads_, head_size_;
  Weights qkv_, gate_, alpha_, beta_, output_;
  ConstMatrix taps_;
  const float *alpha_bias_, *decay_rate_, *norm_;
  Matrix conv_states_, memories_;
};

}  // namespace

std::unique_ptr<HalfLayer> LoadHalfLayer(const DeltaNetSpec& spec,
                                         Loader& loader, SequenceCache& cache) {
  return std::make_unique<DeltaNetLayer>(spec, loader, cache);
}

}  // namespace motley

#include "model/architectures/footprint.h"
#include "worker/layers/half_layer.h"

namespace motley {
namespace {

class AttentionLayer final : public HalfLayer {
 public:
  AttentionLayer(const AttentionSpec& spec, Loader& loader,
                 SequenceCache& cache)
      : pairing_(spec.pairing),
        query_(loader.LoadWeights(spec.query)),
        key_(loader.LoadWeights(spec.key)),
        value_(loader.LoadWeights(spec.value)),
        gate_(loader.LoadWeights(spec.gate)),
        output_(loader.LoadWeights(spec.output)),
        query_bias_(loader.LoadVector(spec.query_bias)),
        key_bias_(loader.LoadVector(spec.key_bias)),
        value_bias_(loader.LoadVector(spec.value_bias)),
        query_norm_(loader.LoadVector(spec.query_norm)),
        key_norm_(loader.LoadVector(spec.key_norm)),
        cache_(cache.AddPages(KvCacheOf(spec), loader)) {}

  void Forward(const Pass& pass, ConstMatrix in, Matrix out,
               Scratch scratch) const override {
    Backend& backend = pass.backend;
    const Matrix q = scratch.TakeMatrix(in.rows, query_.rows);
    const Matrix k = scratch.TakeMatrix(in.rows, key_.rows);
    const Matrix v = scratch.TakeMatrix(in.rows, value_.rows);
    const Matrix gate = scratch.TakeMatrix(in.rows, gate_.rows);
    backend.MatMul(in, {{query_, q}, {key_, k}, {value_, v}, {gate_, gate}});
    Prepare(pass, query_bias_, query_norm_, q);
    Prepare(pass, key_bias_, key_norm_, k);
    if (value_bias_ != nullptr) backend.AddBias(value_bias_, v);

    const Matrix mixed = scratch.TakeMatrix(in.rows, query_.rows);
    backend.StoreKv(pass.batch, k, v, cache_);
    backend.Attend(pass.batch, q, cache_, mixed);
    if (gate_.rows > 0) backend.Gate(Activation::kSigmoid, gate, mixed);
    backend.MatMul(mixed, {{output_, out, /*accumulate=*/true}});
  }

 private:
  // What queries and keys both go through.
  void Prepare(const Pass& pass, const float* bias, const float* norm,
               Matrix x) const {
    const Matrix heads = x.WithCols(cache_.head_size);
    if (bias != nullptr) pass.backend.AddBias(bias, x);
    if (norm != nullptr) {
      pass.backend.RmsNorm(heads, norm, pass.norm_epsilon, heads);
    }
    pass.backend.Rotate(pass.turns, pairing_, cache_.head_size, x);
  }

  Pairing pairing_;
  Weights query_, key_, value_, gate_, output_;
  const float *query_bias_, *key_bias_, *value_bias_;
  const float *query_norm_, *key_norm_;
  KvCache cache_;
};

}  // namespace

std::unique_ptr<HalfLayer> LoadHalfLayer(const AttentionSpec& spec,
                                         Loader& loader, SequenceCache& cache) {
  return std::make_unique<AttentionLayer>(spec, loader, cache);
}

}  // namespace motley

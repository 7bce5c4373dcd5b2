#include "model/architectures/footprint.h"
#include "worker/layers/layers.h"

namespace motley {
namespace {

// Turns projected queries or keys into those that attention takes.
void Prepare(Backend& backend, const Pass& pass, const AttentionLayer& layer,
             const float* bias, const float* norm, Matrix x) {
  const Matrix heads = x.WithCols(layer.cache.head_size);
  if (bias != nullptr) backend.AddBias(bias, x);
  if (norm != nullptr) backend.RmsNorm(heads, norm, pass.norm_epsilon, heads);
  backend.Rotate(pass.turns, layer.pairing, layer.cache.head_size, x);
}

void Store(Backend& backend, const Pass& pass, const AttentionLayer& layer,
           Matrix k, Matrix v) {
  Prepare(backend, pass, layer, layer.key_bias, layer.key_norm, k);
  if (layer.value_bias != nullptr) backend.AddBias(layer.value_bias, v);
  backend.StoreKv(pass.batch, k, v, layer.cache);
}

}  // namespace

AttentionLayer LoadLayer(const AttentionSpec& spec, Loader& loader,
                         SequenceCache& cache) {
  return {.pairing = spec.pairing,
          .query = loader.LoadWeights(spec.query),
          .key = loader.LoadWeights(spec.key),
          .value = loader.LoadWeights(spec.value),
          .gate = loader.LoadWeights(spec.gate),
          .output = loader.LoadWeights(spec.output),
          .query_bias = loader.LoadVector(spec.query_bias),
          .key_bias = loader.LoadVector(spec.key_bias),
          .value_bias = loader.LoadVector(spec.value_bias),
          .query_norm = loader.LoadVector(spec.query_norm),
          .key_norm = loader.LoadVector(spec.key_norm),
          .cache = cache.AddPages(KvCacheOf(spec), loader)};
}

void Forward(Backend& backend, const Pass& pass, const AttentionLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch) {
  const Matrix q = scratch.TakeMatrix(in.rows, layer.query.rows);
  const Matrix k = scratch.TakeMatrix(in.rows, layer.key.rows);
  const Matrix v = scratch.TakeMatrix(in.rows, layer.value.rows);
  const Matrix gate = scratch.TakeMatrix(in.rows, layer.gate.rows);
  backend.MatMul(
      in,
      {{layer.query, q}, {layer.key, k}, {layer.value, v}, {layer.gate, gate}});

  Prepare(backend, pass, layer, layer.query_bias, layer.query_norm, q);
  Store(backend, pass, layer, k, v);

  const Matrix mixed = scratch.TakeMatrix(in.rows, layer.query.rows);
  backend.Attend(pass.batch, q, layer.cache, mixed);
  if (layer.gate.rows > 0) backend.Gate(Activation::kSigmoid, gate, mixed);
  backend.MatMul(mixed, {{layer.output, out, /*accumulate=*/true}});
}

void FillCache(Backend& backend, const Pass& pass, const AttentionLayer& layer,
               ConstMatrix in, Scratch scratch) {
  const Matrix k = scratch.TakeMatrix(in.rows, layer.key.rows);
  const Matrix v = scratch.TakeMatrix(in.rows, layer.value.rows);
  backend.MatMul(in, {{layer.key, k}, {layer.value, v}});
  Store(backend, pass, layer, k, v);
}

}  // namespace motley

#include "model/architectures/footprint.h"
#include "worker/layers/layers.h"

namespace motley {

DeltaNetLayer LoadLayer(const DeltaNetSpec& spec, Loader& loader,
                        SequenceCache& cache) {
  return {.key_heads = spec.key_heads,
          .value_heads = spec.value_heads,
          .head_size = spec.head_size,
          .qkv = loader.LoadWeights(spec.qkv),
          .gate = loader.LoadWeights(spec.gate),
          .alpha = loader.LoadWeights(spec.alpha),
          .beta = loader.LoadWeights(spec.beta),
          .output = loader.LoadWeights(spec.output),
          .taps = loader.LoadTransposed(spec.conv),
          .alpha_bias = loader.LoadVector(spec.alpha_bias),
          .decay_rate = loader.LoadVector(spec.decay_rate),
          .norm = loader.LoadVector(spec.norm),
          .conv_states = cache.AddStates(ConvStateSize(spec), loader),
          .memories = cache.AddStates(MemorySize(spec), loader),
          .order = spec.order};
}

void Forward(Backend& backend, const Pass& pass, const DeltaNetLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch) {
  const Matrix projected = scratch.TakeMatrix(in.rows, layer.qkv.rows);
  const Matrix gate = scratch.TakeMatrix(in.rows, layer.gate.rows);
  const Matrix alpha = scratch.TakeMatrix(in.rows, layer.value_heads);
  const Matrix beta = scratch.TakeMatrix(in.rows, layer.value_heads);
  backend.MatMul(in, {{layer.qkv, projected},
                      {layer.gate, gate},
                      {layer.alpha, alpha},
                      {layer.beta, beta}});

  const Matrix qkv = scratch.TakeMatrix(in.rows, layer.qkv.rows);
  const Matrix mixed = scratch.TakeMatrix(in.rows, layer.gate.rows);
  backend.Convolve(pass.batch, projected, layer.taps, layer.conv_states, qkv);
  backend.DeltaRule(
      pass.batch,
      {layer.key_heads, layer.value_heads, layer.head_size, pass.norm_epsilon,
       qkv, alpha, beta, layer.alpha_bias, layer.decay_rate, layer.order},
      layer.memories, mixed);

  const Matrix heads = mixed.WithCols(layer.head_size);
  backend.RmsNorm(heads, layer.norm, pass.norm_epsilon, heads);
  backend.Gate(Activation::kSilu, gate, mixed);
  backend.MatMul(mixed, {{layer.output, out, /*accumulate=*/true}});
}

}  // namespace motley

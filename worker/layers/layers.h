// Each kind of half layer: how it is loaded, and what it computes.

#ifndef MOTLEY_WORKER_LAYERS_LAYERS_H_
#define MOTLEY_WORKER_LAYERS_LAYERS_H_

#include <array>
#include <optional>

#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "worker/loader.h"
#include "worker/sequence_cache.h"

namespace motley {

AttentionLayer LoadLayer(const AttentionSpec& spec, Loader& loader,
                         SequenceCache& cache);
DeltaNetLayer LoadLayer(const DeltaNetSpec& spec, Loader& loader,
                        SequenceCache& cache);
SwiGluLayer LoadLayer(const SwiGluSpec& spec, Loader& loader,
                      SequenceCache& cache);
MoeLayer LoadLayer(const MoeSpec& spec, Loader& loader, SequenceCache& cache);

// The mixer and the feed-forward, as far as the worker has a share of them.
std::array<std::optional<HalfLayer>, 2> LoadBlock(const BlockSpec& block,
                                                  Loader& loader,
                                                  SequenceCache& cache);

// Each adds its result for the normed rows `in` to `out`. It only enqueues: it
// allocates nothing, reads no device memory and asks the device nothing, so it
// can be recorded.
void Forward(Backend& backend, const Pass& pass, const AttentionLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch);
void Forward(Backend& backend, const Pass& pass, const DeltaNetLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch);
void Forward(Backend& backend, const Pass& pass, const SwiGluLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch);
void Forward(Backend& backend, const Pass& pass, const MoeLayer& layer,
             ConstMatrix in, Matrix out, Scratch scratch);

// As much of Forward() as later rows depend on.
void FillCache(Backend& backend, const Pass& pass, const AttentionLayer& layer,
               ConstMatrix in, Scratch scratch);

// Norms `in` and adds the layer's result to `out`, which may be `in`: by the
// backend's fused version if it has one, and otherwise by Forward().
void RunHalfLayer(Backend& backend, const Pass& pass, const HalfLayer& layer,
                  ConstMatrix in, Matrix out, Scratch scratch);

}  // namespace motley

#endif  // MOTLEY_WORKER_LAYERS_LAYERS_H_

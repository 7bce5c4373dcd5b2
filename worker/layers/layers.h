// Each kind of half layer: how it is loaded, and what it computes.

#ifndef MOTLEY_WORKER_LAYERS_LAYERS_H_
#define MOTLEY_WORKER_LAYERS_LAYERS_H_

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

// Runs the backend's fused version if it has one, and otherwise Forward().
void RunHalfLayer(Backend& backend, const Pass& pass, const HalfLayer& layer,
                  Matrix stream, Scratch scratch);

}  // namespace motley

#endif  // MOTLEY_WORKER_LAYERS_LAYERS_H_

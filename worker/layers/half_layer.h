#ifndef MOTLEY_WORKER_LAYERS_HALF_LAYER_H_
#define MOTLEY_WORKER_LAYERS_HALF_LAYER_H_

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "glog/logging.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "worker/loader.h"
#include "worker/sequence_cache.h"

namespace motley {

// Hands out device memory for one step. It is passed by value, so what a callee
// takes is free again when it returns. FootprintOf() counts what layers take.
class Scratch {
 public:
  explicit Scratch(absl::Span<float> memory) : rest_(memory) {}

  Matrix TakeMatrix(int rows, int cols) {
    const Matrix matrix = {rest_.data(), rows, cols};
    CHECK_LE(matrix.size(), std::ssize(rest_));
    rest_.remove_prefix(matrix.size());
    return matrix;
  }

  Routes TakeRoutes(int rows, int per_row) {
    constexpr int kFloats = sizeof(Route) / sizeof(float);
    return {reinterpret_cast<Route*>(TakeMatrix(rows, per_row * kFloats).data),
            rows, per_row};
  }

 private:
  absl::Span<float> rest_;
};

// What is the same for all layers in one step.
struct Pass {
  Backend& backend;
  Batch batch;
  ConstMatrix turns;
  float norm_epsilon;
};

// A mixer or a feed-forward, with its weights and its cache on the device.
class HalfLayer {
 public:
  virtual ~HalfLayer() = default;

  // Adds its result for the normed rows `in` to `out`. It only enqueues: it
  // allocates nothing, reads no device memory and asks the device nothing.
  virtual void Forward(const Pass& pass, ConstMatrix in, Matrix out,
                       Scratch scratch) const = 0;
};

std::unique_ptr<HalfLayer> LoadHalfLayer(const AttentionSpec& spec,
                                         Loader& loader, SequenceCache& cache);
std::unique_ptr<HalfLayer> LoadHalfLayer(const DeltaNetSpec& spec,
                                         Loader& loader, SequenceCache& cache);
std::unique_ptr<HalfLayer> LoadHalfLayer(const SwiGluSpec& spec, Loader& loader,
                                         SequenceCache& cache);
std::unique_ptr<HalfLayer> LoadHalfLayer(const MoeSpec& spec, Loader& loader,
                                         SequenceCache& cache);

}  // namespace motley

#endif  // MOTLEY_WORKER_LAYERS_HALF_LAYER_H_

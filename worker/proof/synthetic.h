// Seeded stand-ins for a model's weights and activations.

#ifndef MOTLEY_WORKER_PROOF_SYNTHETIC_H_
#define MOTLEY_WORKER_PROOF_SYNTHETIC_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "absl/types/span.h"
#include "kernels/operands.h"
#include "kernels/weight_source.h"
#include "model/architectures/model_spec.h"

namespace motley::proof {

inline constexpr float kNormEpsilon = 1e-6F;

// With a delta net it is a Qwen3.5. Without, it is a Llama with biases.
struct ModelShape {
  bool hybrid() const { return delta.value_heads > 0; }

  int width = 0;
  int vocabulary = 0;
  struct {
    int heads = 0, kv_heads = 0, head_size = 0, rotary_pairs = 0;
  } attention;
  struct {
    int key_heads = 0, value_heads = 0, head_size = 0;
  } delta;
  struct {
    int hidden = 0, experts = 0, experts_per_row = 0;
  } feed_forward;
  TensorType type = TensorType::kF32;
  // Of the tensors to which a Q4_K_M file gives more bits.
  TensorType fine_type = TensorType::kF32;
};

// The same calls give the same values, on any machine. Weights live as long as
// this object.
//
// Rounding never changes a route, as it would now and then in a real model. A
// few columns of the stream hold evenly spaced values in a random order; no
// layer writes to those, and routers read nothing else.
class Synthetic {
 public:
  // Spread evenly around `mean`.
  std::vector<float> Floats(int64_t count, float deviation = 1, float mean = 0);
  // Each row has different experts.
  std::vector<Route> RandomRoutes(int rows, int experts, int per_row);
  // Their products are as large as their inputs. Large ones cost only a copy.
  WeightSource RandomWeights(TensorType type, int rows, int cols,
                             int matrices = 1);

  std::vector<float> Stream(const ModelShape& shape, int rows);
  AttentionSpec Attention(const ModelShape& shape);
  // In a hybrid, odd layers have attention.
  BlockSpec Block(const ModelShape& shape, int layer);
  ModelSpec Model(const ModelShape& shape, int layers);

 private:
  void Imitate(TensorType type, absl::Span<const float> values, std::byte* out);
  float Uniform();  // In [-1, 1).
  std::vector<int> Shuffled(int count);
  WeightSource Keep(absl::Span<const float> values, int cols);
  WeightSource Vector(int size, float mean);
  WeightSource Output(const ModelShape& shape, TensorType type, int cols,
                      int matrices = 1);
  DeltaNetSpec DeltaNet(const ModelShape& shape);
  SwiGluSpec SwiGlu(const ModelShape& shape, int matrices);
  MoeSpec Moe(const ModelShape& shape, const WeightSource& norm);

  std::mt19937 random_;
  std::deque<std::vector<std::byte>> tensors_;
};

std::vector<RotaryPair> RotaryOf(const ModelShape& shape);

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_SYNTHETIC_H_

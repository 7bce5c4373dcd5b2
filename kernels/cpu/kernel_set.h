// The inner loops, which exist once for each instruction set. They run on the
// calling thread; sharing out the work is their callers' job.

#ifndef MOTLEY_KERNELS_CPU_KERNEL_SET_H_
#define MOTLEY_KERNELS_CPU_KERNEL_SET_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/operands.h"
#include "kernels/quant/half.h"

namespace motley::cpu {

inline constexpr int kMaxTileInputs = 64;

// Some whole panels of a matrix times some inputs.
struct Tile {
  const std::byte* panels;
  int64_t panel_bytes;
  int rows;  // The last panel may be partly used.
  int cols;

  // Floats for float weights, and Int8Blocks for quantised ones.
  const void* const* inputs;
  float* const* outputs;
  int count;         // At most kMaxTileInputs.
  int first_output;  // Where, in each output, the first row's result goes.
  bool accumulate;
};

// One value head's part of Backend::DeltaRule(), for one sequence.
struct DeltaHead {
  const DeltaInputs* in;
  int head;
  SequenceRows sequence;
  float* state;  // The slot's, of all heads.
  Matrix out;
};

struct SoftmaxTerms {
  float largest;
  float sum;
};

struct KernelSet {
  const char* name;

  void (*multiply_floats)(TensorType type, const Tile& tile);
  void (*multiply_int8)(TensorType type, const Tile& tile);
  // Writes Int8Blocks of `block_values`, which is 32 or 256.
  void (*round_to_int8)(const float* in, int count, int block_values,
                        void* blocks);
  void (*round_to_half)(const float* in, int count, Half* out);

  void (*rms_norm)(const float* in, const float* weight, int count,
                   float epsilon, float* out);
  // x *= activation(gate)
  void (*gate)(Activation activation, const float* gate, int count, float* x);
  // x = x * x_scale + y * y_scale
  void (*blend)(const float* y, float y_scale, int count, float x_scale,
                float* x);
  // x = exp(x * scale - largest), where `largest` is that of x * scale.
  SoftmaxTerms (*exponentiate)(float scale, int count, float* x);

  // Turn `count` strips (cache_strip.h) into F32 panels. Keys get a row for
  // each token, and values a column.
  void (*expand_keys)(TensorType type, const std::byte* strips, int count,
                      float* panels);
  void (*expand_values)(TensorType type, const std::byte* strips, int count,
                        float* panels);
  // Hadamard() of each block of the `count` values.
  void (*hadamard)(int count, float* x);

  // out = silu(the sum over j of taps.row(j) * window[j])
  void (*convolve)(const float* const* window, ConstMatrix taps, float* out);
  void (*delta_rule)(const DeltaHead& head);
};

// The sets that this CPU can run, the fastest first. The last is "portable".
std::vector<const KernelSet*> UsableKernelSets();

namespace portable {
const KernelSet& Kernels();
}
namespace avx2 {
const KernelSet& Kernels();
}
// These two give the same bits as avx2.
namespace avxvnni {
const KernelSet& Kernels();
}
namespace avx512 {
const KernelSet& Kernels();
}

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_KERNEL_SET_H_

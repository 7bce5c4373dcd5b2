// What the benchmark holds the kernels against: work that shows what a card can
// do, and that runs none of the backend's code.

#ifndef MOTLEY_KERNELS_CUDA_YARDSTICKS_H_
#define MOTLEY_KERNELS_CUDA_YARDSTICKS_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace motley::cuda {

// It owns its operands, which are random, and its stream.
class Yardstick {
 public:
  virtual ~Yardstick() = default;

  virtual void Enqueue() = 0;
  // Waits for all that was enqueued. Failures surface here.
  virtual absl::Status Finish() = 0;
};

// Reads so many bytes, 16 at a time, and does nothing else.
absl::StatusOr<std::unique_ptr<Yardstick>> MakeStreamingRead(int card,
                                                             int64_t bytes);

struct BlasProduct {
  bool half = false;  // Operands in f16 rather than f32.
  int rows = 0;       // Of the input and the output.
  int inputs = 0;
  int outputs = 0;
  int copies = 1;  // Of the weights. Each product takes the next.
};

// The sums are f32, but on sm_60 f16 with f16 operands, as only that is fast.
absl::StatusOr<std::unique_ptr<Yardstick>> MakeBlasProduct(
    int card, const BlasProduct& product);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_YARDSTICKS_H_

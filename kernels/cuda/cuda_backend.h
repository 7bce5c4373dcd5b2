#ifndef MOTLEY_KERNELS_CUDA_CUDA_BACKEND_H_
#define MOTLEY_KERNELS_CUDA_CUDA_BACKEND_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace motley {

struct CudaOptions {
  int card = 0;  // As CUDA counts those that this process sees.
  // Taken in one piece, and handed out by Allocate() and LoadWeights(). What
  // does not fit in it is allocated by itself.
  int64_t arena_bytes = 0;
  // The simplest kernels, in fp32, with no fusion and no recordings.
  bool plain = false;
};

// Makes the card the calling thread's current one; so do the backend's
// ReserveWorkspace() and Upload(), with which loading and each step begin.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaOptions& options);

namespace cuda {

struct Device;

// For code that enqueues beside a backend. MakeCudaBackend() must have made it.
Device& DeviceOf(Backend& backend);

}  // namespace cuda
}  // namespace motley

#endif  // MOTLEY_KERNELS_CUDA_CUDA_BACKEND_H_

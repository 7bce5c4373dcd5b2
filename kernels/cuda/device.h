#ifndef MOTLEY_KERNELS_CUDA_DEVICE_H_
#define MOTLEY_KERNELS_CUDA_DEVICE_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "kernels/card_memory.h"
#include "kernels/cuda/arch.h"

struct cublasContext;  // NOLINT(readability-identifier-naming)

namespace motley::cuda {

// Device memory that a primitive may use until its last kernel ends. It starts
// out as garbage. Copy it, then take from the copy.
struct Workspace {
  // kernels/card_memory.h says how much there is; asking for more is a bug.
  template <typename T>
  T* Take(int64_t count) {
    const int64_t taken = CardBlockBytes(count * int64_t{sizeof(T)});
    if (taken > bytes) std::abort();
    bytes -= taken;
    data += taken;
    return reinterpret_cast<T*>(data - taken);
  }

  std::byte* data = nullptr;
  int64_t bytes = 0;
};

// All that a kernel's launcher knows of the card. The backend owns it.
struct Device {
  // Both keep only the first failure, for Finish() to report. `action`
  // completes "failed to"; both strings must be static.
  void Fail(const char* action, const char* reason) {
    if (failed_action != nullptr) return;
    failed_action = action;
    failure = reason;
  }
  bool Check(cudaError_t error, const char* action) {
    if (error != cudaSuccess) Fail(action, cudaGetErrorString(error));
    return error == cudaSuccess;
  }

  Arch arch = Arch::kSm52;
  // Use the simplest kernels, in fp32, as the tuned ones are not trusted.
  bool plain = false;
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // The most that one block can have.

  cudaStream_t stream = nullptr;  // Everything runs on it, in order.
  cublasContext* blas = nullptr;  // Bound to the stream.
  Workspace workspace;
  // kCounters of them, for LastToArrive(). They are 0 between kernels.
  uint32_t* counters = nullptr;
  uint32_t* progress = nullptr;  // In host memory. See beat.h.

  const char* failed_action = nullptr;
  const char* failure = nullptr;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_DEVICE_H_

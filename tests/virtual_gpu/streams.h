// Streams. Work runs only once the host waits for it or for something that
// depends on it, so a missing wait finds the work not done.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_STREAMS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_STREAMS_H_

#include <cuda_runtime.h>

#include <functional>

namespace motley::virtual_gpu {

using Work = std::function<void()>;

// Adds to the stream, which must be the current card's, or to its capture.
cudaError_t Enqueue(cudaStream_t stream, Work work);

bool IsCapturing(cudaStream_t stream);

// If a capture binds this host thread, spoils it and refuses with `rule`.
cudaError_t CheckNotCapturing(const char* rule);

inline constexpr int kAllDevices = -1;
cudaError_t WaitForDevice(int device);

// Forgets the default streams. Faults if any other is left.
void ResetStreams();

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_STREAMS_H_

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_TESTS_FIXTURE_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_TESTS_FIXTURE_H_

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <vector>

#include "kernels/cuda/intrinsics.h"
#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley::virtual_gpu {

using cuda::kWholeWarp;
using cuda::SharedMemory;
using Ints = std::vector<int>;
using Floats = std::vector<float>;

class VirtualGpuTest : public testing::Test {
 protected:
  VirtualGpuTest() {
    unsetenv("CUDA_VISIBLE_DEVICES");
    Install("v100,p100");
    RunThreadsBackwards(false);
    BreakInstruction("");
    TakeCounts();
  }
};

// An allocation on the current card.
template <typename T>
class Buffer {
 public:
  explicit Buffer(size_t size) : size_(size) {
    EXPECT_EQ(cudaMalloc(&data_, bytes()), cudaSuccess);
  }
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) {
    cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  T* data() const { return data_; }
  size_t bytes() const { return size_ * sizeof(T); }

  // Waits for the default stream, and so not for non-blocking ones.
  std::vector<T> Read() const {
    std::vector<T> values(size_);
    cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost);
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t size_;
};

// Launches a lambda, whose captures are the kernel's arguments.
template <typename Body>
cudaError_t Start(const cudaLaunchConfig_t& config, Body body) {
  return cudaLaunchKernelEx(&config, +[](Body run) { run(); }, body);
}

// The same, and waits for it.
template <typename Body>
void Execute(const cudaLaunchConfig_t& config, Body body) {
  EXPECT_EQ(Start(config, body), cudaSuccess);
  cudaDeviceSynchronize();
}

// What `body(thread)` returns in each thread of one block.
template <typename Body>
auto EachThread(int threads, Body body, size_t shared_bytes = 0) {
  const Buffer<decltype(body(0))> results(threads);
  Execute({1, dim3(threads), shared_bytes}, [body, out = results.data()] {
    out[threadIdx.x] = body(threadIdx.x);
  });
  return results.Read();
}

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_TESTS_FIXTURE_H_

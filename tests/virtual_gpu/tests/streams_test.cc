#include <cublas_v2.h>

#include <functional>
#include <thread>

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

class StreamsTest : public VirtualGpuTest {
 protected:
  StreamsTest() {
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other_, cudaStreamNonBlocking);
    cudaEventCreate(&event_);
    cudaMallocHost(&pinned_, sizeof(int));
    *pinned_ = 0;
    TakeCounts();
  }
  ~StreamsTest() override {
    cudaFreeHost(pinned_);
    cudaEventDestroy(event_);
    cudaStreamDestroy(other_);
    cudaStreamDestroy(stream_);
  }

  // The number's digits tell which kernels have run, and in what order.
  cudaError_t Append(int digit, cudaStream_t stream) {
    return Start({1, 1, 0, stream}, [digit, number = number_.data()] {
      *number = *number * 10 + digit;
    });
  }
  int number() const { return number_.Read()[0]; }
  void Copy(int* to, const int* from) {
    cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, stream_);
  }

  // Null if the capture failed.
  cudaGraphExec_t Capture(const std::function<void()>& body) {
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
    body();
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream_, &graph) != cudaSuccess) return nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphDestroy(graph);
    return executable;
  }

  const Buffer<int> number_{Ints{0}};
  cudaStream_t stream_ = nullptr;
  cudaStream_t other_ = nullptr;
  cudaEvent_t event_ = nullptr;
  int* pinned_ = nullptr;
};

TEST_F(StreamsTest, AMissingSyncFindsTheWorkNotDone) {
  Append(1, stream_);
  Copy(pinned_, number_.data());
  cudaStreamSynchronize(other_);
  EXPECT_EQ(*pinned_, 0);
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(*pinned_, 1);
}

TEST_F(StreamsTest, OnlyEventsOrderTwoStreams) {
  Append(1, stream_);
  Append(2, other_);
  cudaDeviceSynchronize();
  EXPECT_EQ(number(), 21);

  Append(3, stream_);
  cudaEventRecord(event_, stream_);
  Append(5, stream_);
  cudaStreamWaitEvent(other_, event_);
  Append(4, other_);
  cudaStreamSynchronize(other_);
  EXPECT_EQ(number(), 2134);
}

TEST_F(StreamsTest, TheDefaultStreamIsOrderedWithBlockingStreamsOnly) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  Append(9, stream_);
  Append(1, nullptr);
  Append(2, blocking);
  EXPECT_EQ(number(), 12);
  cudaStreamDestroy(blocking);
}

TEST_F(StreamsTest, APinnedSourceIsReadLateAndAPageableOneAtOnce) {
  int pageable = 0;
  for (int* source : {pinned_, &pageable}) {
    *source = 1;
    Copy(number_.data(), source);
    *source = 2;
    cudaStreamSynchronize(stream_);
    EXPECT_EQ(number(), source == pinned_ ? 2 : 1);
  }
}

TEST_F(StreamsTest, AStreamCanOvertakeAPlainCopyFromPageableMemory) {
  const int seven = 7;
  cudaMemcpy(number_.data(), &seven, sizeof(int), cudaMemcpyHostToDevice);
  Copy(pinned_, number_.data());
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(*pinned_, 0);
  EXPECT_EQ(number(), 7);
}

TEST_F(StreamsTest, EventsAreNotReadyUntilWaitedOrPolledFor) {
  cudaEvent_t end = nullptr;
  cudaEventCreate(&end);
  cudaEventRecord(event_, stream_);
  Append(1, stream_);
  cudaEventRecord(end, stream_);
  float milliseconds = -1;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event_, end),
            cudaErrorNotReady);
  int polls = 0;
  while (cudaEventQuery(end) == cudaErrorNotReady) ++polls;
  EXPECT_EQ(polls, 1);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event_, end), cudaSuccess);
  EXPECT_GE(milliseconds, 0);
  cudaEventDestroy(end);
}

TEST_F(StreamsTest, EachHostThreadMustChooseTheCard) {
  cudaSetDevice(1);
  cudaStream_t second = nullptr;
  cudaStreamCreate(&second);
  std::thread([&] {
    EXPECT_EQ(Start({1, 1, 0, second}, [] {}), cudaErrorInvalidResourceHandle);
    cudaSetDevice(1);
    EXPECT_EQ(Start({1, 1, 0, second}, [] {}), cudaSuccess);
  }).join();
  cudaStreamDestroy(second);
  EXPECT_DEATH(cudaStreamSynchronize(second), "after it was destroyed");
}

TEST_F(StreamsTest, AGraphRunsOnlyWhenLaunchedAndIsCounted) {
  cudaGraphExec_t graph = Capture([&] {
    Copy(number_.data(), pinned_);
    Append(2, stream_);
    Copy(pinned_, number_.data());
  });
  *pinned_ = 1;
  cudaGraphLaunch(graph, stream_);
  cudaGraphLaunch(graph, stream_);
  cudaGraphExecDestroy(graph);
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(*pinned_, 122);
  const Buffer<int> more(1);
  int pageable = 0;
  Copy(more.data(), &pageable);

  const Counts counts = TakeCounts();
  EXPECT_EQ(counts.kernels, 2);
  EXPECT_EQ(counts.graph_launches, 2);
  EXPECT_EQ(counts.host_waits, 2);
  EXPECT_EQ(counts.allocations, 1);
  EXPECT_EQ(counts.bytes_to_device, 8);
  EXPECT_EQ(counts.bytes_to_host, 8);
  EXPECT_EQ(TakeCounts().kernels, 0);
}

TEST_F(StreamsTest, WaitingOrAllocatingSpoilsACapture) {
  void* memory = nullptr;
  const std::function<cudaError_t()> mistakes[] = {
      [&] { return cudaStreamSynchronize(stream_); },
      [&] { return cudaStreamQuery(stream_); },
      [&] { return cudaDeviceSynchronize(); },
      [&] { return cudaMalloc(&memory, 4); },
      [&] { return cudaMallocHost(&memory, 4); },
      [&] { return cudaFree(number_.data()); },
      [&] { return cudaMemset(number_.data(), 0, 4); },
  };
  for (const auto& mistake : mistakes) {
    SCOPED_TRACE(&mistake - mistakes);
    const auto body = [&] {
      EXPECT_EQ(mistake(), cudaErrorStreamCaptureUnsupported);
      EXPECT_EQ(Append(1, stream_), cudaErrorStreamCaptureInvalidated);
    };
    EXPECT_EQ(Capture(body), nullptr);
  }
  EXPECT_EQ(Append(1, stream_), cudaSuccess);
}

TEST_F(StreamsTest, AGraphCopiesOnlyPinnedMemory) {
  int host = 0;
  const auto copy = [&] { Copy(&host, number_.data()); };
  EXPECT_DEATH(Capture(copy), "copy of pageable memory");
  cudaHostRegister(&host, sizeof(host), cudaHostRegisterDefault);
  cudaGraphExec_t graph = Capture(copy);
  const auto run = [&] {
    cudaGraphLaunch(graph, stream_);
    cudaStreamSynchronize(stream_);
  };
  run();
  cudaHostUnregister(&host);
  EXPECT_DEATH(run(), "no longer pinned");
  cudaGraphExecDestroy(graph);
}

TEST_F(StreamsTest, CapturedCublasNeedsAWorkspaceSetAfterItsStream) {
  const Buffer<float> a(Floats{3});
  const Buffer<float> c(1);
  const Buffer<char> workspace(1024);
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  const auto square = [&] {
    const float one = 1;
    const float zero = 0;
    cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, a.data(),
                 CUDA_R_32F, 1, a.data(), CUDA_R_32F, 1, &zero, c.data(),
                 CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  cublasSetWorkspace(blas, workspace.data(), workspace.bytes());
  cublasSetStream(blas, stream_);
  EXPECT_DEATH(Capture(square), "unless it has a workspace");
  cublasSetWorkspace(blas, workspace.data(), workspace.bytes());
  cudaGraphExec_t graph = Capture(square);
  cudaGraphLaunch(graph, stream_);
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(c.Read(), Floats{9});
  EXPECT_EQ(TakeCounts().blas_calls, 1);
  cudaGraphExecDestroy(graph);
  cublasDestroy(blas);
}

}  // namespace
}  // namespace motley::virtual_gpu

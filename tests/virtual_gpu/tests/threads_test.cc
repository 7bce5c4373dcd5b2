#include <thread>

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

using ThreadsTest = VirtualGpuTest;

// What the last of `threads` reads of what the first wrote.
template <typename Barrier>
int PassThroughSharedMemory(int threads, Barrier barrier) {
  const auto body = [=](int t) {
    if (t == 0) *SharedMemory<int>() = 7;
    barrier();
    return *SharedMemory<int>();
  };
  return EachThread(threads, body, sizeof(int)).back();
}

TEST_F(ThreadsTest, AMissingBarrierShowsInOneOfTheOrders) {
  for (const bool backwards : {false, true}) {
    RunThreadsBackwards(backwards);
    const int unordered = backwards ? -1 : 7;
    EXPECT_EQ(PassThroughSharedMemory(1024, [] { __syncthreads(); }), 7);
    EXPECT_EQ(PassThroughSharedMemory(1024, [] {}), unordered);
    EXPECT_EQ(PassThroughSharedMemory(32, [] { __syncwarp(); }), 7);
    EXPECT_EQ(PassThroughSharedMemory(32, [] {}), unordered);
    EXPECT_EQ(PassThroughSharedMemory(64, [] { __syncwarp(); }), unordered);
  }
}

TEST_F(ThreadsTest, TheOrderHoldsForBlocksAndAfterMeetings) {
  for (const bool backwards : {false, true}) {
    RunThreadsBackwards(backwards);
    const Buffer<int> counter(Ints{0});
    const Buffer<int> turns(2 * 3 * 2 * 64);
    Execute({{2, 3, 2}, 64}, [next = counter.data(), out = turns.data()] {
      __syncthreads();
      __syncwarp();
      const int block = (blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x;
      out[block * 64 + threadIdx.x] = atomicAdd(next, 1);
    });
    const Ints got = turns.Read();
    for (int i = 0; i < std::ssize(got); ++i) {
      ASSERT_EQ(got[i], backwards ? std::ssize(got) - 1 - i : i);
    }
  }
}

TEST_F(ThreadsTest, BarriersAndWarpsCountVotes) {
  const auto votes = [](int t) {
    return make_int4(__syncthreads_count(t % 2), __syncthreads_or(t == 69),
                     __syncthreads_and(t != 69), __syncthreads_and(1));
  };
  for (const int4 got : EachThread(70, votes)) {
    ASSERT_EQ((Ints{got.x, got.y, got.z, got.w}), (Ints{35, 1, 0, 1}));
  }
  const auto in_pairs = [](int t) -> int {
    const unsigned pair = 3 << t / 2 * 2;
    return __ballot_sync(pair, t < 3) * 100 + __any_sync(pair, t < 3) * 10 +
           __all_sync(pair, t < 3);
  };
  EXPECT_EQ(EachThread(6, in_pairs), (Ints{311, 311, 410, 410, 0, 0}));
}

TEST_F(ThreadsTest, ShufflesStayWithinTheirWidth) {
  EXPECT_EQ(EachThread(8, [](int t) { return __shfl_sync(255, t, 5, 4); }),
            (Ints{1, 1, 1, 1, 5, 5, 5, 5}));
  EXPECT_EQ(EachThread(8, [](int t) { return __shfl_up_sync(255, t, 1, 4); }),
            (Ints{0, 0, 1, 2, 4, 4, 5, 6}));
  EXPECT_EQ(EachThread(8, [](int t) { return __shfl_down_sync(255, t, 2, 4); }),
            (Ints{2, 3, 2, 3, 6, 7, 6, 7}));
  EXPECT_EQ(EachThread(8, [](int t) { return __shfl_xor_sync(255, t, 5, 4); }),
            (Ints{0, 1, 2, 3, 1, 0, 3, 2}));
  const auto wide = [](int t) { return cuda::WarpSum(int64_t{t} << 40); };
  EXPECT_EQ(EachThread(64, wide)[0], int64_t{496} << 40);
  EXPECT_DEATH(EachThread(8, [](int t) { return __shfl_sync(255, t, 0, 3); }),
               "power of two");
}

TEST_F(ThreadsTest, AShuffleFromOutsideTheMaskIsPoison) {
  EXPECT_EQ(EachThread(2, [](int t) { return __shfl_down_sync(3, t, 1); }),
            (Ints{1, -1}));
}

TEST_F(ThreadsTest, AllThreadsMustReachTheSameBarrier) {
  const auto run = [](unsigned returning, unsigned elsewhere) {
    Execute({1, 64}, [=] {
      if (threadIdx.x < returning) return;
      if (threadIdx.x < elsewhere) return __syncthreads();
      __syncthreads();
    });
  };
  run(64, 0);
  run(0, 64);
  EXPECT_DEATH(run(32, 0), "divergent barrier.*thread 0, which has returned");
  EXPECT_DEATH(run(0, 32), "divergent barrier: some threads are at");
}

TEST_F(ThreadsTest, AllLanesInAMaskMustReachTheSameShuffle) {
  const auto run = [](unsigned threads, unsigned taking_part, unsigned mask) {
    Execute({1, threads}, [=] {
      if (threadIdx.x < taking_part) __shfl_xor_sync(mask, 1, 1);
    });
  };
  run(32, 16, 0xffff);
  EXPECT_DEATH(run(32, 16, kWholeWarp), "thread 16, which has returned");
  EXPECT_DEATH(run(16, 16, kWholeWarp), "no lane that the block lacks");
  EXPECT_DEATH(run(32, 32, 0xffff), "must name the caller");
  const auto two_branches = [](int t) {
    if (t < 16) return __shfl_xor_sync(kWholeWarp, 0, 1);
    return __shfl_xor_sync(kWholeWarp, 1, 1);
  };
  EXPECT_DEATH(EachThread(32, two_branches), "thread 16, which is at");
}

TEST_F(ThreadsTest, EachBlockGetsPoisonedSharedMemoryOfTheSizeAskedFor) {
  const Buffer<int> seen(2);
  const auto swap_word = [&](int index) {
    Execute({2, 1, 40}, [=, out = seen.data()] {
      out[blockIdx.x] = atomicExch(SharedMemory<int>() + index, 5);
    });
  };
  swap_word(9);
  EXPECT_EQ(seen.Read(), (Ints{-1, -1}));
  EXPECT_DEATH(swap_word(10), "40 bytes of shared memory|use-after-poison");
  EXPECT_DEATH(swap_word(-1), "40 bytes of shared memory|use-after-poison");
}

TEST_F(ThreadsTest, AFaultSaysWhere) {
  const auto body = [] {
    if (blockIdx.y == 1 && threadIdx.x == 33) __trap();
  };
  EXPECT_DEATH(Execute({{1, 2}, 64}, body),
               "__trap.*in the kernel.*block \\(0, 1, 0\\), thread 33 of 64");
}

TEST_F(ThreadsTest, HostThreadsCanTakeTurns) {
  const auto run = [] {
    EXPECT_EQ(PassThroughSharedMemory(64, [] { __syncthreads(); }), 7);
  };
  run();
  std::thread(run).join();
  run();
}

__global__ void Idle() {}
__global__ void __launch_bounds__(64, 2) Bounded() {}

TEST_F(ThreadsTest, LaunchesHaveLimits) {
  constexpr cudaError_t kBadShape = cudaErrorInvalidConfiguration;
  const struct {
    cudaLaunchConfig_t config;
    cudaError_t want;
  } kCases[] = {
      {{1, 1024}, cudaSuccess},
      {{1, 1025}, kBadShape},
      {{1, 0}, kBadShape},
      {{0, 1}, kBadShape},
      {{65536, 1}, cudaSuccess},
      {{{1, 65535}, 1}, cudaSuccess},
      {{{1, 65536}, 1}, kBadShape},
      {{{1, 1, 65536}, 1}, kBadShape},
      {{1, 1, 48 << 10}, cudaSuccess},
      {{1, 1, (48 << 10) + 1}, cudaErrorInvalidValue},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(&c - kCases);
    EXPECT_EQ(cudaLaunchKernelEx(&c.config, Idle), c.want);
    EXPECT_EQ(cudaGetLastError(), c.want);
  }
}

TEST_F(ThreadsTest, LaunchBoundsHold) {
  if (!MOTLEY_VIRTUAL_LAUNCH_BOUNDS) GTEST_SKIP() << "Needs GCC on x86-64.";
  cudaLaunchConfig_t config = {1, 64};
  EXPECT_EQ(cudaLaunchKernelEx(&config, Bounded), cudaSuccess);
  config.blockDim = 65;
  EXPECT_EQ(cudaLaunchKernelEx(&config, Bounded), cudaErrorInvalidValue);
}

TEST_F(ThreadsTest, MoreSharedMemoryIsGivenPerKernelAndCard) {
  const cudaLaunchConfig_t config = {1, 1, 96 << 10};
  const auto ask = [](int bytes) {
    return cudaFuncSetAttribute(
        Idle, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(ask((96 << 10) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(ask(96 << 10), cudaSuccess);
  EXPECT_EQ(cudaLaunchKernelEx(&config, Idle), cudaSuccess);
  EXPECT_EQ(cudaLaunchKernelEx(&config, Bounded), cudaErrorInvalidValue);
  cudaSetDevice(1);
  EXPECT_EQ(ask(64 << 10), cudaErrorInvalidValue);
  EXPECT_EQ(cudaLaunchKernelEx(&config, Idle), cudaErrorInvalidValue);
}

}  // namespace
}  // namespace motley::virtual_gpu

#include <gmock/gmock.h>
#include <nccl.h>

#include <cmath>

#include "tests/virtual_gpu/processes.h"
#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

using testing::Contains;
using testing::Each;
using testing::Truly;

class NcclTest : public VirtualGpuTest {
 protected:
  NcclTest() {
    setenv("NCCL_RAS_ENABLE", "0", 1);
    unsetenv("MOTLEY_VIRTUAL_LINK");
  }

  // Each rank has a communicator and a stream.
  Ints OnRanks(int ranks, const std::function<void(int)>& body) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    return OnEachCard("p100,p100,v100", ranks, [&](int rank) {
      ASSERT_EQ(ncclCommInitRank(&comm_, ranks, id, rank), ncclSuccess);
      cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
      body(rank);
    });
  }

  ncclResult_t Sum(const Buffer<float>& values) const {
    return ncclAllReduce(values.data(), values.data(),
                         values.bytes() / sizeof(float), ncclFloat32, ncclSum,
                         comm_, stream_);
  }

  // From rank 0 to rank 1.
  void Pass(int rank, float* values, size_t count) const {
    if (rank == 0) ncclSend(values, count, ncclFloat32, 1, comm_, stream_);
    if (rank == 1) ncclRecv(values, count, ncclFloat32, 0, comm_, stream_);
    cudaStreamSynchronize(stream_);
  }

  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

auto HasAFault() { return Contains(Truly(testing::KilledBySignal(SIGABRT))); }

TEST_F(NcclTest, ASumRunsOnlyWhenWaitedForAndItsOrderDependsOnThePlace) {
  const auto body = [&](int rank) {
    const float parts[] = {1e30F, -1e30F, 1};
    const Buffer<float> values(Floats(3, parts[rank]));
    ASSERT_EQ(Sum(values), ncclSuccess);
    EXPECT_EQ(values.Read(), Floats(3, parts[rank]));
    cudaStreamSynchronize(stream_);
    EXPECT_EQ(values.Read(), (Floats{1, 0, 0}));
  };
  EXPECT_THAT(OnRanks(3, body), Each(0));
}

TEST_F(NcclTest, GathersByRankAndCopiesMoreThanAWireHolds) {
  const auto body = [&](int rank) {
    const Buffer<float> own(Floats{1.0F + rank, 5.0F + rank});
    const Buffer<float> all(4);
    ncclAllGather(own.data(), all.data(), 2, ncclFloat32, comm_, stream_);
    Floats counted(200'000);
    for (size_t i = 0; i < counted.size(); ++i) counted[i] = i;
    const Buffer<float> values(rank == 0 ? counted : Floats(counted.size()));
    Pass(rank, values.data(), counted.size());
    EXPECT_EQ(all.Read(), (Floats{1, 5, 2, 6}));
    EXPECT_TRUE(values.Read() == counted);
  };
  EXPECT_THAT(OnRanks(2, body), Each(0));
}

TEST_F(NcclTest, AGraphRepeatsACallButCannotHoldTheFirst) {
  const auto body = [&](int /*rank*/) {
    const Buffer<float> values(Floats{1});
    const Buffer<float> all(2);
    Sum(values);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
    Sum(values);
    ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
    cudaGraphInstantiate(&executable, graph, 0);
    for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, stream_);
    cudaStreamSynchronize(stream_);
    EXPECT_EQ(values.Read(), Floats{8});

    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
    EXPECT_EQ(ncclAllGather(values.data(), all.data(), 1, ncclFloat32, comm_,
                            stream_),
              ncclUnhandledCudaError);
    EXPECT_NE(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  };
  EXPECT_THAT(OnRanks(2, body), Each(0));
}

TEST_F(NcclTest, MisuseIsAFault) {
  const std::function<void(int, float*)> mistakes[] = {
      [&](int rank, float* values) { Pass(rank, values, 1 + rank); },
      [&](int rank, float* values) { Pass(rank, values, 5); },
      [&](int rank, float*) { Pass(rank, Floats(1).data(), 1); },
      [&](int, float* values) {
        ncclAllGather(values + 1, values, 2, ncclFloat32, comm_, stream_);
      },
      [&](int rank, float* values) {
        if (rank == 1) return Pass(rank, values, 1);
        ncclAllReduce(values, values, 1, ncclFloat32, ncclSum, comm_, stream_);
        cudaStreamSynchronize(stream_);
      },
  };
  for (const auto& mistake : mistakes) {
    const auto body = [&](int rank) { mistake(rank, Buffer<float>(4).data()); };
    EXPECT_THAT(OnRanks(2, body), HasAFault()) << &mistake - mistakes;
  }
  unsetenv("NCCL_RAS_ENABLE");
  EXPECT_THAT(OnRanks(2, [](int) {}), HasAFault());
}

TEST_F(NcclTest, RefusesTwoRanksOnOneCard) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto body = [&](int rank) {
    unsetenv("CUDA_VISIBLE_DEVICES");
    Install("p100");
    cudaSetDevice(0);
    EXPECT_EQ(ncclCommInitRank(&comm_, 2, id, rank), ncclInvalidUsage);
  };
  EXPECT_THAT(OnEachCard("p100,p100", 2, body), Each(0));
}

TEST_F(NcclTest, AFlawSpoilsOneBitOnOneCard) {
  setenv("MOTLEY_VIRTUAL_LINK", "corrupt-sums:1", 1);
  const auto body = [&](int rank) {
    const Buffer<float> values(Floats{1, 1});
    Pass(rank, values.data(), 2);
    Sum(values);
    cudaStreamSynchronize(stream_);
    EXPECT_EQ(values.Read(),
              (Floats{2, rank == 1 ? std::nextafter(2.0F, 3.0F) : 2}));
  };
  EXPECT_THAT(OnRanks(2, body), Each(0));
}

}  // namespace
}  // namespace motley::virtual_gpu

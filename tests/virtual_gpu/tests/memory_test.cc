#include <algorithm>

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

using MemoryTest = VirtualGpuTest;

void Write(int* data, int64_t index) {
  Execute({1, 1}, [=] { data[index] = -1; });
}

TEST_F(MemoryTest, IsCapped) {
  Install("p104:64K");
  const Buffer<char> most(63 << 10);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  EXPECT_EQ(free_bytes, 1 << 10);
  EXPECT_EQ(total_bytes, 64 << 10);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 1025), cudaErrorMemoryAllocation);
  const Buffer<char> rest(1024);
  EXPECT_DEATH(Install("p100"), "never freed");
}

TEST_F(MemoryTest, StartsAsNanEvenWhereItWasInUse) {
  for (int round = 0; round < 2; ++round) {
    const Buffer<float> buffer(1'100'000);
    const Floats values = buffer.Read();
    EXPECT_TRUE(isnan(values.front()) && isnan(values.back()));
    cudaMemset(buffer.data(), 0, buffer.bytes());
  }
}

TEST_F(MemoryTest, ClearingTouchesJustTheBytesNamed) {
  const Buffer<char> buffer(2 << 20);
  for (const int bytes : {100, (1 << 20) + 100}) {
    cudaMemset(buffer.data(), 1, buffer.bytes());
    cudaMemset(buffer.data() + 7, 0, bytes);
    std::vector<char> want(buffer.bytes(), 1);
    std::fill_n(&want[7], bytes, 0);
    EXPECT_TRUE(buffer.Read() == want);
  }
}

TEST_F(MemoryTest, AWriteOutOfBoundsIsAFault) {
  const Buffer<int> buffer(10);
  Write(buffer.data(), 0);
  Write(buffer.data(), 9);
  for (const int index : {10, -1}) {
    EXPECT_DEATH(Write(buffer.data(), index),
                 "out of bounds.*allocation of 40|use-after-poison");
  }
  EXPECT_DEATH(Write(buffer.data(), 5000), "byte 20000 of an allocation of 40");
  EXPECT_DEATH(cudaMemset(buffer.data() + 1, 0, 40), "out of bounds");
}

TEST_F(MemoryTest, TheHostMayNotTouchIt) {
  const Buffer<int> buffer(Ints{3});
  volatile int* const data = buffer.data();
  EXPECT_DEATH(*data = 0, "host code touched device memory");
  EXPECT_EQ(buffer.Read(), Ints{3});
  Write(buffer.data(), 0);
  EXPECT_DEATH(std::exit(*data), "host code touched device memory");
}

TEST_F(MemoryTest, OtherCrashesAreLeftAlone) {
  const Buffer<int> buffer(1);
  int* pinned = nullptr;
  cudaMallocHost(&pinned, 4);
  cudaFreeHost(pinned);
  EXPECT_DEATH(*pinned = 0, "^$|AddressSanitizer");
}

TEST_F(MemoryTest, AKernelMayNotTouchFreedMemoryOrAnotherCards) {
  int* freed = Buffer<int>(1).data();
  const Buffer<int> buffer(1);
  EXPECT_DEATH(Write(freed, 0), "is freed");
  EXPECT_DEATH(cudaFree(freed), "freed twice");
  EXPECT_DEATH(cudaFreeHost(buffer.data()), "wrong function");
  Write(buffer.data(), 0);
  cudaSetDevice(1);
  EXPECT_DEATH(Write(buffer.data(), 0), "another card");
}

TEST_F(MemoryTest, AKernelMayHaveHostMemoryOnlyWhileItIsPinned) {
  Ints host = {1, 2};
  ASSERT_EQ(cudaHostRegister(host.data(), 8, 0), cudaSuccess);
  EXPECT_EQ(cudaHostRegister(&host[1], 4, 0),
            cudaErrorHostMemoryAlreadyRegistered);
  Write(host.data(), 1);
  EXPECT_EQ(host, (Ints{1, -1}));
  ASSERT_EQ(cudaHostUnregister(host.data()), cudaSuccess);
  EXPECT_DEATH(Write(host.data(), 1), "pageable host memory.*argument 1");
}

TEST_F(MemoryTest, PaddingIsNotTakenForAPointer) {
  struct Padded {
    char first;
    int64_t second;
  } argument = {};
  const Padded* const address = &argument;
  memcpy(&argument, static_cast<const void*>(&address), sizeof(void*));
  const cudaLaunchConfig_t config = {1, 1};
  EXPECT_EQ(cudaLaunchKernelEx(&config, +[](Padded) {}, argument), cudaSuccess);
}

TEST_F(MemoryTest, ACopyMustMatchItsPointers) {
  const Buffer<int> buffer(4);
  int* const data = buffer.data();
  int host = 0;
  EXPECT_EQ(cudaMemcpy(data + 2, data, 8, cudaMemcpyDeviceToDevice),
            cudaSuccess);
  EXPECT_EQ(cudaMemcpy(&host, data, 4, cudaMemcpyDefault), cudaSuccess);
  EXPECT_DEATH(cudaMemcpy(data + 1, data, 8, cudaMemcpyDeviceToDevice),
               "overlap");
  EXPECT_DEATH(cudaMemcpy(&host, data, 4, cudaMemcpyHostToDevice), "direction");
}

}  // namespace
}  // namespace motley::virtual_gpu

// What only ASan and UBSan can see.

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

using SanitizedTest = VirtualGpuTest;

template <typename T>
T Load(const int* address) {
  return EachThread(
      1, [=](int) { return *reinterpret_cast<const T*>(address); })[0];
}

TEST_F(SanitizedTest, AReadOutOfBoundsIsCaught) {
  const Buffer<int> buffer(Ints{1, 2, 3});
  EXPECT_EQ(Load<int>(buffer.data() + 2), 3);
  EXPECT_DEATH(Load<int>(buffer.data() + 3), "use-after-poison");
  const auto read_shared = [](int t) { return SharedMemory<int>()[t]; };
  EachThread(3, read_shared, 12);
  EXPECT_DEATH(EachThread(4, read_shared, 12), "use-after-poison");
}

TEST_F(SanitizedTest, AMisalignedVectorIsCaught) {
  const Buffer<int> buffer(Ints(8, 1));
  EXPECT_EQ(Load<uint4>(buffer.data() + 4).w, 1);
  EXPECT_DEATH(Load<uint4>(buffer.data() + 2), "misaligned");
}

TEST_F(SanitizedTest, EachThreadHasAStackThatIsKnownToAsan) {
  const auto index_locals = [](int t) {
    volatile int locals[1023] = {};
    volatile int* volatile const pointer = locals;
    __syncthreads();
    return +pointer[t];
  };
  EachThread(1023, index_locals);
  EXPECT_DEATH(EachThread(1024, index_locals), "in frame.*'locals'");
}

}  // namespace
}  // namespace motley::virtual_gpu

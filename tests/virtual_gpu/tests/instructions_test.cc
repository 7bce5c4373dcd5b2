#include <cublas_v2.h>
#include <mma.h>

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

namespace wmma = nvcuda::wmma;
using InstructionsTest = VirtualGpuTest;
using Halves = std::vector<__half>;

int Dot() {
  return EachThread(1,
                    [](int) { return __dp4a(0x02ff0304, 0x0507807f, 1); })[0];
}
constexpr int kDot = 1 + 4 * 127 + 3 * -128 + -1 * 7 + 2 * 5;

float Fma(float a, float b, float c) {
  return EachThread(
      1, [=](int) { return __high2float(__hfma2({0, a}, {0, b}, {0, c})); })[0];
}

struct Tiles {
  int offset = 0;  // Of the first matrix, in halves.
  unsigned stride = 24;
  unsigned lanes = 32;
};

// The total error in 2 * (a * b + 1), with `a` by rows and `b` by columns.
float MmaError(Tiles tiles = {}) {
  Halves numbers(32 * 32);
  for (int i = 0; i < std::ssize(numbers); ++i) numbers[i] = i * i % 11 - 5.0F;
  const Buffer<__half> in(numbers);
  const Buffer<float> out(256);
  Execute({1, 32}, [tiles, from = in.data(), to = out.data()] {
    if (threadIdx.x >= tiles.lanes) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::fill_fragment(sums, 1);
    wmma::load_matrix_sync(a, from + tiles.offset, tiles.stride);
    wmma::load_matrix_sync(b, from + 512, 16);
    wmma::mma_sync(sums, a, b, sums);
    for (float& sum : sums.x) sum *= 2;
    wmma::store_matrix_sync(to, sums, 16, wmma::mem_row_major);
  });
  const Floats got = out.Read();
  float error = 0;
  for (int i = 0; i < 256; ++i) {
    float sum = 1;
    for (int k = 0; k < 16; ++k) {
      sum += __half2float(numbers[tiles.offset + i / 16 * tiles.stride + k]) *
             __half2float(numbers[512 + i % 16 * 16 + k]);
    }
    error += fabsf(got[i] - 2 * sum);
  }
  return error;
}

TEST_F(InstructionsTest, Dp4aNeedsSm61) {
  Install("p104");
  EXPECT_EQ(Dot(), kDot);
  Install("p100");
  EXPECT_DEATH(Dot(), "dp4a needs sm_61, but the card is sm_60");
}

TEST_F(InstructionsTest, Sm52AndSm61OnlyConvertHalves) {
  for (const char* card : {"gtx960", "p104"}) {
    Install(card);
    const auto convert = [](int) { return cuda::Widen(cuda::Narrow(2049)); };
    EXPECT_EQ(EachThread(1, convert), Floats{2048});
    EXPECT_DEATH(Fma(2, 3, 1), "fp16 arithmetic");
  }
  Install("p100");
  EXPECT_EQ(Fma(2, 3, 1), 7);
}

TEST_F(InstructionsTest, HalfFmaRoundsOnce) {
  // The product is 2049, a tie that only the last bit of the sum breaks.
  EXPECT_EQ(Fma(3, 683, 0), 2048);
  EXPECT_EQ(Fma(3, 683, 0x1p-24F), 2050);
  EXPECT_EQ(Fma(-3, 683, -0x1p-24F), -2050);
  EXPECT_EQ(Fma(7, 293, -0x1p-24F), 2050);
  EXPECT_EQ(Fma(3, 683, -2048), 1);
  EXPECT_EQ(Fma(0x5p-24F, 3, 0x1p-24F), 0x10p-24F);
  EXPECT_EQ(Fma(256, 256, -32), 65504);
  EXPECT_EQ(Fma(256, 256, -16), INFINITY);
  EXPECT_TRUE(isnan(Fma(INFINITY, 0, 1)));
}

TEST_F(InstructionsTest, TensorCoresNeedSm70AlignmentAndTheWholeWarp) {
  EXPECT_EQ(MmaError({.offset = 16}), 0);
  EXPECT_DEATH(MmaError({.offset = 8}), "aligned to 32 bytes");
  EXPECT_DEATH(MmaError({.stride = 20}), "multiple of 16 bytes");
  EXPECT_DEATH(MmaError({.lanes = 31}), "divergent warp");
  const auto own_pointer = [] {
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::load_matrix_sync(sums, SharedMemory<float>() + threadIdx.x / 16 * 8,
                           16, wmma::mem_row_major);
  };
  EXPECT_DEATH(Execute({1, 32, 2048}, own_pointer), "the same pointer");
  Install("p104");
  EXPECT_DEATH(MmaError(), "wmma needs sm_70");
}

TEST_F(InstructionsTest, OneOfThemCanBeBroken) {
  for (const std::string_view broken : {"dp4a", "hfma2", "mma"}) {
    BreakInstruction(broken);
    EXPECT_EQ(Dot() != kDot, broken == "dp4a");
    EXPECT_EQ(Fma(2, 3, 1) != 7, broken == "hfma2");
    EXPECT_EQ(MmaError() != 0, broken == "mma");
  }
  EXPECT_DEATH(BreakInstruction("add"), "choose dp4a");
}

TEST_F(InstructionsTest, IntrinsicsKeepTheirDocumentedEdges) {
  EXPECT_EQ(__byte_perm(0x33221100, 0x77665544, 0x70f2), 0x77007722);
  EXPECT_EQ(__float2int_rn(2.5F), 2);
  EXPECT_EQ(__float2int_rn(3e9F), INT32_MAX);
  EXPECT_EQ(__float2int_rn(-INFINITY), INT32_MIN);
  EXPECT_EQ(__float2int_rn(NAN), 0);
  EXPECT_EQ(__fdividef(0x1p126F, 0x1p126F), 1);
  EXPECT_EQ(__fdividef(0x1p127F, 0x1p127F), 0);
  EXPECT_TRUE(isnan(__fdividef(INFINITY, 0x1p127F)));
  EXPECT_EQ(max(NAN, 1.0F), 1);
  EXPECT_EQ(min(1.0F, NAN), 1);
  EXPECT_EQ(__clz(0), 32);
  unsigned counter = 1;
  EXPECT_EQ(atomicInc(&counter, 2), 1);
  EXPECT_EQ(atomicInc(&counter, 2), 2);
  EXPECT_EQ(counter, 0);
}

// c = transpose(a) * b + beta * c, where `a` is 3 x 2 and `b` is 3 x 1.
template <typename In, typename Out, typename Sum>
cublasStatus_t Gemm(const In* a, int lda, const In* b, Sum beta, Out* c) {
  const auto type = [](size_t size) {
    return size == 2 ? CUDA_R_16F : CUDA_R_32F;
  };
  const Sum alpha = 1.0F;
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  const cublasStatus_t status = cublasGemmEx(
      blas, CUBLAS_OP_T, CUBLAS_OP_N, 2, 1, 3, &alpha, a, type(sizeof(In)), lda,
      b, type(sizeof(In)), 3, &beta, c, type(sizeof(Out)), 2,
      sizeof(Sum) == 2 ? CUBLAS_COMPUTE_16F : CUBLAS_COMPUTE_32F,
      CUBLAS_GEMM_DEFAULT);
  cublasDestroy(blas);
  return status;
}

TEST_F(InstructionsTest, CublasChecksItsOperands) {
  const Floats host = {1, 2, 3, NAN, 4, 5, 6};
  const Buffer<float> a(host);
  const Buffer<float> b(Floats{1, 10, 100});
  const Buffer<float> c(2);
  Gemm(a.data(), 4, b.data(), 0.0F, c.data());
  Gemm(a.data(), 4, b.data(), 2.0F, c.data());
  EXPECT_EQ(c.Read(), (Floats{3 * 321, 3 * 654}));
  EXPECT_EQ(Gemm(a.data(), 2, b.data(), 0.0F, c.data()),
            CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_DEATH(Gemm(a.data(), 5, b.data(), 0.0F, c.data()), "out of bounds");
  EXPECT_DEATH(Gemm(host.data(), 4, b.data(), 0.0F, c.data()),
               "not device memory");
}

TEST_F(InstructionsTest, CublasSumsInHalvesWhereAskedAndAllowed) {
  const auto sum = [](auto beta) {
    const Buffer<__half> a(Halves{2048, 1, 1, 0, 0, 0});
    const Buffer<__half> b(Halves{1, 1, 1});
    const Buffer<__half> c(2);
    const Buffer<float> floats(2);
    EXPECT_EQ(Gemm(a.data(), 3, b.data(), beta, floats.data()),
              sizeof(beta) == 2 ? CUBLAS_STATUS_NOT_SUPPORTED
                                : CUBLAS_STATUS_SUCCESS);
    Gemm(a.data(), 3, b.data(), beta, c.data());
    return __half2float(c.Read()[0]);
  };
  EXPECT_EQ(sum(__float2half(0)), 2048);
  Install("p104");
  EXPECT_EQ(sum(0.0F), 2050);
  EXPECT_DEATH(sum(__float2half(0)), "fp16 arithmetic");
}

}  // namespace
}  // namespace motley::virtual_gpu

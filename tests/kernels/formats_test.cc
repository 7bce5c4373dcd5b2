// The types that the gguf package does not read. It is the oracle for the rest,
// in tests/e2e/test_models.py.

#include <vector>

#include "gmock/gmock.h"
#include "kernels/cache_block.h"
#include "kernels/quant/tensor_type.h"

namespace motley {
namespace {

TEST(FormatsTest, TernaryAndBinaryCodesRunFromTheLowBitsUp) {
  const struct {
    TensorType type;
    int bytes;
    std::vector<float> first;
  } cases[] = {
      {TensorType::kQ2_0, 18, {1, 0, -0.5, 0.5, -0.5}},
      {TensorType::kPQ2_0, 34, {1, 0, -0.5, 0.5, -0.5}},
      {TensorType::kQ1_0, 18, {0.5, 0.5, 0.5, -0.5, -0.5, -0.5, -0.5, 0.5}},
  };
  for (auto [type, bytes, want] : cases) {
    const TypeInfo& info = InfoOf(type);
    SCOPED_TRACE(info.name);
    ASSERT_EQ(info.block_bytes, bytes);
    std::vector<uint8_t> block = {0x00, 0x38, 0b10'00'01'11};  // 0.5, codes.
    block.resize(bytes);
    block.back() = 0b10'00'00'00;
    want.resize(info.block_weights, -0.5);
    want.back() = 0.5;
    std::vector<float> got(info.block_weights);
    Dequantize(type, reinterpret_cast<std::byte*>(block.data()), got);
    EXPECT_EQ(got, want);
  }
}

TEST(FormatsTest, AnOutlierInTheCacheLeaksIntoNoOtherValue) {
  for (const TensorType type : {TensorType::kQ4_0, TensorType::kQ8_0}) {
    for (const float outlier : {100.0F, -100.0F}) {
      float x[kCacheBlockValues] = {};
      x[5] = outlier;
      const CacheBlock block(type, x, kCacheBlockValues);
      for (int i = 0; i < kCacheBlockValues; ++i) {
        x[i] = ToFloat(block.scale) *
               static_cast<float>(block.codes[i] - ZeroCodeOf(type));
      }
      Hadamard(x);
      for (int i = 0; i < kCacheBlockValues; ++i) {
        EXPECT_NEAR(x[i], i == 5 ? outlier : 0, 0.1) << i;
      }
    }
  }
}

}  // namespace
}  // namespace motley

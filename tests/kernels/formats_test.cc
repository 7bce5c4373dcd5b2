// The types that the gguf package does not read. It is the oracle for the rest,
// in tests/e2e/test_models.py.

#include <vector>

#include "gmock/gmock.h"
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

}  // namespace
}  // namespace motley

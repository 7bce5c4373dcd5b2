#include "kernels/quant/half.h"

#include <cmath>

#include "gtest/gtest.h"

namespace motley {
namespace {

TEST(HalfTest, KnowsTheLandmarks) {
  const struct {
    uint16_t bits;
    float value;
  } cases[] = {{0x0000, 0},        {0x0001, 0x1p-24F}, {0x0400, 0x1p-14F},
               {0x3c00, 1},        {0xc100, -2.5F},    {0x7bff, 65504},
               {0xfc00, -INFINITY}};
  for (const auto& c : cases) {
    EXPECT_EQ(ToFloat(static_cast<Half>(c.bits)), c.value);
    EXPECT_EQ(static_cast<uint16_t>(ToHalf(c.value)), c.bits);
  }
  EXPECT_TRUE(std::isnan(ToFloat(ToHalf(NAN))));
  EXPECT_TRUE(std::isnan(ToFloat(ToBFloat16(NAN))));
  EXPECT_EQ(ToFloat(ToHalf(65520)), INFINITY);
  EXPECT_EQ(ToFloat(ToBFloat16(1 + 0x3p-8F)), 1 + 0x4p-8F);
}

TEST(HalfTest, RoundsToNearestAndTiesToEvenEverywhere) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const auto below = static_cast<Half>(bits);
    const auto above = static_cast<Half>(bits + 1);
    const float middle = (ToFloat(below) + ToFloat(above)) / 2;
    ASSERT_EQ(ToHalf(ToFloat(below)), below);
    ASSERT_EQ(ToHalf(std::nextafter(middle, 0.0F)), below);
    ASSERT_EQ(ToHalf(middle), bits % 2 == 0 ? below : above);
    ASSERT_EQ(ToHalf(std::nextafter(middle, INFINITY)), above);
  }
}

}  // namespace
}  // namespace motley

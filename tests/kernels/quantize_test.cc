#include "kernels/quant/quantize.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace motley {
namespace {

std::vector<float> RoundTrip(TensorType type,
                             const std::vector<float>& weights) {
  // One byte in, so that blocks are misaligned.
  std::vector<std::byte> bytes(1 + BytesOf(type, std::ssize(weights)));
  Quantize(type, weights, &bytes[1]);
  std::vector<float> decoded(weights.size());
  Dequantize(type, &bytes[1], decoded);
  return decoded;
}

double RelativeError(TensorType type, const std::vector<float>& weights) {
  const std::vector<float> decoded = RoundTrip(type, weights);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    error += std::pow(decoded[i] - weights[i], 2);
    size += std::pow(weights[i], 2);
  }
  return std::sqrt(error / size);
}

std::vector<float> Gaussian(int count, float mean, float deviation) {
  std::mt19937 random(1);
  std::normal_distribution<float> draw(mean, deviation);
  std::vector<float> weights(count);
  for (float& weight : weights) weight = draw(random);
  return weights;
}

TEST(QuantizeTest, LosesNoMoreThanTheReferenceQuantiser) {
  // For the quantised types, what ggml's reference code loses on such weights.
  const struct {
    TensorType type;
    double limit;
  } kCases[] = {
      {TensorType::kF32, 0},       {TensorType::kF16, 0x1p-11},
      {TensorType::kBF16, 0x1p-8}, {TensorType::kQ8_0, 0.00535},
      {TensorType::kQ4_0, 0.0859}, {TensorType::kQ4_K, 0.0713},
      {TensorType::kQ5_K, 0.0361}, {TensorType::kQ6_K, 0.0177},
  };
  ASSERT_EQ(std::ssize(kCases),
            std::ranges::count_if(AllTypes(), CanQuantize, &TypeInfo::type));
  const std::vector<float> weights = Gaussian(1 << 16, 0, 0.05F);
  for (const auto& c : kCases) {
    EXPECT_LE(RelativeError(c.type, weights), c.limit) << InfoOf(c.type).name;
  }
}

TEST(QuantizeTest, CopesWithLopsidedBlocks) {
  std::vector<float> spike(256);
  spike[77] = -3;
  const struct {
    const char* name;
    std::vector<float> weights;
    double limit;
  } kCases[] = {
      {"all the same", std::vector<float>(256, 0.7F), 0.002},
      {"all the same, negative", std::vector<float>(256, -0.7F), 0.002},
      {"a single weight", spike, 0.01},
      {"all positive", Gaussian(256, 5, 1), 0.06},
      {"all negative", Gaussian(256, -5, 1), 0.06},
      {"large", Gaussian(256, 0, 1e4), 0.1},
  };
  for (const auto& c : kCases) {
    for (const TypeInfo& info : AllTypes()) {
      if (!CanQuantize(info.type)) continue;
      EXPECT_LE(RelativeError(info.type, c.weights), c.limit)
          << c.name << ", " << info.name;
    }
  }
}

TEST(QuantizeTest, VanishingWeightsBecomeZeroAndNeverNan) {
  for (const float deviation : {1e-20F, 1e-38F, 1e-44F}) {
    std::vector<float> weights = Gaussian(512, 0, deviation);
    std::fill_n(weights.begin(), 256, 0);
    for (const TypeInfo& info : AllTypes()) {
      if (!CanQuantize(info.type)) continue;
      EXPECT_TRUE(
          std::ranges::all_of(RoundTrip(info.type, weights),
                              [](float w) { return std::abs(w) < 1e-18; }))
          << info.name << ", " << deviation;
    }
  }
}

}  // namespace
}  // namespace motley

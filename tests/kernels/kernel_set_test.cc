// The sets of CPU kernels against one another. cpu_backend_test.cc compares
// each with the reference.

#include <algorithm>
#include <memory>

#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/kernel_cases.h"
#include "tests/support/random_floats.h"

namespace motley {
namespace {

// Adds products to random values, of which a last row must stay as it is.
Values Multiply(Backend& backend, const Weights& weights, int inputs) {
  Values in = RandomFloats(int64_t{inputs} * weights.cols, 1);
  Values out = RandomFloats(int64_t{inputs + 1} * weights.rows, 2);
  backend.MatMul(Matrix{in.data(), inputs, weights.cols},
                 {{weights, {out.data(), inputs, weights.rows}, true}});
  return out;
}

class KernelSetTest : public testing::TestWithParam<const char*> {};

TEST_P(KernelSetTest, ProductsHaveTheBitsOfAvx2) {
  const auto wide = MakeCpuBackend(GetParam(), 1);
  if (!wide.ok()) GTEST_SKIP() << wide.status().message();
  const std::unique_ptr<Backend> narrow = MakeCpuBackend("avx2", 1).value();
  for (Backend* backend : {wide->get(), narrow.get()}) {
    ASSERT_TRUE(
        backend->ReserveWorkspace({.rows = 16, .input_values_per_row = 2048})
            .ok());
  }
  for (const TypeInfo& type : AllTypes()) {
    // The last has enough indices to meet every point of the largest grid.
    for (const int rows : {1, 16, 17, 40, 127}) {
      const int cols = 7 * std::max(type.block_weights, 41);
      const Stored stored(type.type, 1, rows, cols);
      const Weights weights = narrow->LoadWeights(stored.source).value();
      for (const int inputs : {1, 2, 3, 4, 5, 6, 7, 8, 13}) {
        EXPECT_TRUE(Multiply(**wide, weights, inputs) ==
                    Multiply(*narrow, weights, inputs))
            << type.name << ", " << rows << " rows, " << inputs << " inputs";
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, KernelSetTest, testing::Values("avxvnni", "avx512"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace motley

#include "kernels/cuda/compatibility.h"

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace motley::cuda {
namespace {

using ::testing::HasSubstr;

TEST(CompatibilityTest, ACardNeedsCodeWithItsOwnLoops) {
  const std::vector<int> all = {52, 60, 61, 70, 75, 86, 90};
  const struct {
    int sm;
    std::vector<int> targets;
    int driver;
    std::string problem;
  } cases[] = {
      {60, all, 12000},
      {53, all, 13000},
      {89, all, 12000},
      {75, {70}, 12000},
      {50, all, 13000, "too old: sm_50"},
      {61, {60}, 13000, "no code for sm_61, only for sm_60."},
      {61, {60, 70}, 13000, "only for sm_60, sm_70."},
      {60, {52}, 13000, "needs CUDA 12, not 13"},
      {60, {61}, 13000, "./run.sh"},
      {70, {61}, 13000, "no code"},
      {80, {75, 86}, 13000, "no code"},
      {86, {60, 70}, 12090},
      {120, all, 13000},
      {120, all, 12080, "a driver for CUDA 12.8 cannot compile"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(testing::Message() << "case " << &c - cases);
    const std::string problem = CardProblem(c.sm, {c.targets, 12090, c.driver});
    EXPECT_EQ(problem.empty(), c.problem.empty()) << problem;
    EXPECT_THAT(problem, HasSubstr(c.problem));
  }
}

TEST(CompatibilityTest, ADriverNeedsTheToolkitsMajorVersion) {
  EXPECT_EQ(DriverProblem({.toolkit = 12090, .driver = 12000}), "");
  EXPECT_EQ(DriverProblem({.toolkit = 12090, .driver = 13000}), "");
  EXPECT_THAT(DriverProblem({.toolkit = 12090, .driver = 11040}),
              HasSubstr("for CUDA 11.4, and this build needs 12.0"));
}

}  // namespace
}  // namespace motley::cuda

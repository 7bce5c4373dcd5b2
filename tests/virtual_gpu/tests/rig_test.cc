#include <sys/wait.h>

#include <cstdio>
#include <string>

#include "tests/virtual_gpu/tests/fixture.h"

namespace motley::virtual_gpu {
namespace {

using RigTest = VirtualGpuTest;

Ints VisibleGenerations() {
  int count = 0;
  cudaGetDeviceCount(&count);
  Ints generations;
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, device);
    generations.push_back(properties.major * 10 + properties.minor);
  }
  return generations;
}

TEST_F(RigTest, CardsCanBeHiddenByIndexOrUuid) {
  const struct {
    const char* visible;
    Ints want;
  } kCases[] = {
      {"2,0", {86, 52}},
      {"1,7,0", {61}},
      {"", {}},
      {"GPU-0001f061-7669-7274-7561-6c20677075ff", {61}},
      {"GPU-0002,GPU-000,0", {86}},
  };
  for (const auto& c : kCases) {
    setenv("CUDA_VISIBLE_DEVICES", c.visible, 1);
    Install("gtx960,p104,rtx3070");
    EXPECT_EQ(VisibleGenerations(), c.want) << c.visible;
  }
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  EXPECT_EQ(std::string(properties.uuid.bytes + 1, 15),
            "\2\xf0\x86virtual gpu\xff");
  EXPECT_EQ(cudaSetDevice(1), cudaErrorInvalidDevice);
}

TEST_F(RigTest, ThereIsNoCodeForTooOldACard) {
  Install("gt710,gtx960");
  EXPECT_EQ(Start({1, 1}, [] {}), cudaErrorNoKernelImageForDevice);
  cudaSetDevice(1);
  EXPECT_EQ(Start({1, 1}, [] {}), cudaSuccess);
}

// The environment is read once, so these run in a fresh process.
TEST(EnvironmentTest, SetsUpTheRig) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  unsetenv("MOTLEY_VIRTUAL_CARDS");
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_EXIT(std::exit(cudaSetDevice(0)),
              testing::ExitedWithCode(cudaErrorInsufficientDriver), "");

  const auto run = [] {
    setenv("MOTLEY_VIRTUAL_CARDS", "p104", 1);
    setenv("MOTLEY_VIRTUAL_BACKWARDS", "1", 1);
    setenv("MOTLEY_VIRTUAL_BROKEN", "dp4a", 1);
    Execute({1, 2}, [] {
      std::fprintf(stderr, "%u: %d. ", threadIdx.x, __dp4a(-1, -1, 0));
    });
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "1: 3. 0: 3.");
}

TEST(LauncherTest, RunsTheCommandOrSaysWhyNot) {
  const struct {
    const char* arguments;
    int status;
    const char* output;
  } kCases[] = {
      {"p100,p104:64M -- printenv MOTLEY_VIRTUAL_CARDS", 0, "p100,p104:64M\n"},
      {"v100 -- printenv MOTLEY_CUDA_WORKER", 0,
       "/bin/motley-worker-virtual\n"},
      {"v100 -- sh -c 'exit 5'", 5, ""},
      {"v100 -- ./absent", 127, "Cannot run ./absent"},
      {"v100 true true", 2, "Usage"},
      {"v100 --", 2, "Usage"},
      {"p101 -- true", 2, "no virtual card 'p101'. Choose from gt710 gtx960"},
      {"p100, -- true", 2, "no virtual card ''"},
      {"p104:64 -- true", 2, "'p104:64' needs a size"},
      {"p104: -- true", 2, "needs a size"},
      {"p104:0M -- true", 2, "needs a size"},
      {"p104:1.5G -- true", 2, "needs a size"},
      {"p104:9G -- true", 2, "at most the card's 8G"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.arguments);
    const std::string command =
        "'" MOTLEY_VIRTUAL_RIG "' " + std::string(c.arguments) + " 2>&1";
    // NOLINTNEXTLINE(bugprone-command-processor)
    FILE* pipe = popen(command.c_str(), "r");
    std::string output(4096, '\0');
    output.resize(std::fread(output.data(), 1, output.size(), pipe));
    const int status = pclose(pipe);
    EXPECT_EQ(WEXITSTATUS(status), c.status);
    EXPECT_NE(output.find(c.output), std::string::npos) << output;
  }
}

}  // namespace
}  // namespace motley::virtual_gpu

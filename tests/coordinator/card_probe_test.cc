#include "coordinator/supervisor/card_probe.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace motley {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// With a shell script in the worker's place.
internal::CardList Probe(const char* script, CardProbe probe = {}) {
  const std::filesystem::path path =
      absl::StrCat(testing::TempDir(), "motley-probe-", getpid());
  std::ofstream(path) << "#!/bin/sh\n" << script << "\n";
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  probe.program = path;
  internal::CardList cards = ProbeCards(probe);
  std::filesystem::remove(path);
  return cards;
}

TEST(CardProbeTest, ReadsWhatTheWorkerPrints) {
  const internal::CardList list =
      Probe(R"(echo noise >&2; echo "cards { name: '$1' sm: 60 }")");
  EXPECT_EQ(list.problem(), "");
  ASSERT_EQ(list.cards_size(), 1);
  EXPECT_EQ(list.cards(0).name(), "cards");
  EXPECT_EQ(list.cards(0).sm(), 60);
}

TEST(CardProbeTest, AMissingWorkerIsAProblemOnlyIfOneIsExpected) {
  EXPECT_EQ(ProbeCards({.program = "/absent"}).problem(), "");
  EXPECT_THAT(ProbeCards({.program = "/absent", .has_driver = true}).problem(),
              AllOf(HasSubstr("/absent is missing"), HasSubstr("./run.sh")));
  EXPECT_NE(
      ProbeCards({.program = "/absent", .program_is_named = true}).problem(),
      "");
}

TEST(CardProbeTest, AnEmptyVariableNamesNoWorker) {
  setenv("MOTLEY_CUDA_WORKER", "", 1);
  const std::string problem = ProbeCards().problem();
  unsetenv("MOTLEY_CUDA_WORKER");
  EXPECT_EQ(problem, ProbeCards().problem());
}

TEST(CardProbeTest, NoCardIsAProblemOnlyIfThereIsADriver) {
  EXPECT_EQ(Probe("true").problem(), "");
  EXPECT_THAT(Probe("true", {.has_driver = true}).problem(),
              HasSubstr("driver 580"));
}

TEST(CardProbeTest, AWorkerThatFailsGivesNoCardsAndARemedy) {
  const internal::CardList list =
      Probe("echo 'cards {}'; echo no libcublas.so.12 >&2; exit 127");
  EXPECT_EQ(list.cards_size(), 0);
  EXPECT_THAT(list.problem(), AllOf(HasSubstr("127: no libcublas.so.12"),
                                    HasSubstr("LD_LIBRARY_PATH")));
  EXPECT_THAT(Probe("echo hello").problem(), HasSubstr("the same build"));
  EXPECT_THAT(
      Probe("exec sleep 999", {.timeout = absl::Milliseconds(200)}).problem(),
      AllOf(HasSubstr("within 200ms"), HasSubstr("nvidia-smi")));
}

}  // namespace
}  // namespace motley

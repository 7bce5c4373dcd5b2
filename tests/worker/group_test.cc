// Stages of several members, each on a thread, against one worker.

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "transport/shared_group.h"

namespace motley {
namespace {

class GroupedStage {
 public:
  GroupedStage(const ModelSpec& model, Range layers, const Division& division) {
    const std::vector<Share> shares = Divide(model, layers, division);
    const int count = static_cast<int>(shares.size());
    const FileDescriptor board =
        CreateSharedGroup(count, kCapacity.step_rows * kTinyWidth).value();
    members_.resize(count);
    for (int m = 0; m < count; ++m) {
      auto& [checkpoints, group, backend, stage] = members_[m];
      const ModelSpec own = TakeShare(model, layers, shares[m]);
      checkpoints.resize(FootprintOf(own, layers).state_bytes *
                         kCapacity.checkpoints);
      group = OpenSharedGroup(board.get(), m, /*spin=*/m % 2 == 1).value();
      backend = MakeCpuBackend("reference", 1).value();
      stage = Stage::Load(*backend, own,
                          {layers, kCapacity, absl::MakeSpan(checkpoints),
                           RoleOf(shares, m), group.get()},
                          [](const WeightSource&) {})
                  .value();
    }
  }

  Stage::Output Run(const Step& step) {
    std::vector<std::jthread> followers;
    for (size_t m = 1; m < members_.size(); ++m) {
      followers.emplace_back(
          [&, m] { EXPECT_OK(members_[m].stage->Run(step)); });
    }
    return members_.front().stage->Run(step).value();
  }

 private:
  struct Member {
    std::vector<std::byte> checkpoints;
    std::unique_ptr<Group> group;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Stage> stage;
  };
  std::vector<Member> members_;
};

// A prompt that is saved, a step that outputs nothing, and two that resume.
std::vector<Step> Script() {
  const Tokens tokens = {3, 1, 4, 15, 9, 26, 5, 35, 8};
  std::vector<Step> steps(4);
  Add(steps[0], 0, tokens, {0, 6}).save_checkpoint = 1;
  Add(steps[0], 1, {7, 7}, {0, 2});
  Add(steps[1], 0, tokens, {6, 7});
  Add(steps[2], 0, tokens, {6, 9}).restore_checkpoint = 1;
  Add(steps[2], 1, {7, 7, 2}, {2, 3});
  Add(steps[3], 1, {7, 7, 2, 50}, {3, 4});
  return steps;
}

Logits RunScript(std::vector<GroupedStage>& stages) {
  Logits all;
  for (Step& step : Script()) {
    Stage::Output output;
    for (GroupedStage& stage : stages) {
      output = stage.Run(step);
      step.activations = output.stream;
    }
    std::ranges::copy(LogitsOf(output), std::back_inserter(all));
  }
  return all;
}

TEST(GroupTest, RandomPlansAgreeWithOneWorker) {
  const GgufFile file = WriteAndOpen(TinyModel()).value();
  const ModelSpec model = ReadModelSpec(file).value();
  std::vector<GroupedStage> one;
  one.emplace_back(model, Range{0, kTinyLayers}, Division{{1}});
  const Logits want = RunScript(one);
  ASSERT_EQ(want.size(), 4 * kTinyVocabulary);

  for (int seed = 0; seed < 25; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) {
      return static_cast<int>(random() % limit);
    };
    std::vector<GroupedStage> stages;
    for (int begin = 0; begin < kTinyLayers;) {
      Division division = {.expert_hosts = below(3),
                           .hosted_layers = 1 + below(kTinyLayers)};
      for (int m = below(5); m >= 0; --m)
        division.weights.push_back(1 + below(5));
      const int end = begin + 1 + below(kTinyLayers - begin);
      stages.emplace_back(model, Range{std::exchange(begin, end), end},
                          division);
    }
    const Logits got = RunScript(stages);
    ASSERT_EQ(got.size(), want.size());
    for (size_t i = 0; i < want.size(); ++i) ASSERT_NEAR(got[i], want[i], 2e-3);
    EXPECT_EQ(RunScript(stages), got) << "sums have a fixed order";
  }
}

}  // namespace
}  // namespace motley

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "base/mapped_memory.h"
#include "tests/support/status_matchers.h"
#include "transport/shared_ring.h"
#include "transport/step.h"
#include "transport/turn.h"

namespace motley {
namespace {

constexpr absl::Time kNever = absl::InfiniteFuture();
constexpr absl::Time kAtOnce = absl::InfinitePast();

struct Ring {
  Ring(int messages, int64_t bytes)
      : fd(CreateSharedRing(messages, bytes).value()),
        in(OpenSharedRing(fd.get(), /*spin=*/messages % 2 == 0).value()),
        out(OpenSharedRing(fd.get()).value()) {}

  FileDescriptor fd;
  std::unique_ptr<Channel> in, out;
};

std::vector<std::byte> Message(int number) {
  return std::vector(number * 37 % 1000, static_cast<std::byte>(number));
}

// Runs `child` in another process, and `parent` here. Returns the exit status.
int InTwoProcesses(auto child, auto parent) {
  const pid_t pid = fork();
  if (pid == 0) _exit(child() ? 0 : 1);
  parent();
  int status = -1;
  waitpid(pid, &status, 0);
  return status;
}

TEST(SharedRingTest, CarriesMessagesBetweenProcessesWholeAndInOrder) {
  constexpr int kMessages = 3000;
  const Ring ring(2, 1000);
  const auto send = [&] {
    for (int i = 0; i < kMessages; ++i) {
      const std::vector<std::byte> message = Message(i);
      const Bytes bytes = message;
      const size_t cut = bytes.size() / 3;
      if (!ring.in->Send({bytes.first(cut), bytes.subspan(cut)}, kNever).ok()) {
        return false;
      }
    }
    return true;
  };
  const auto receive = [&] {
    for (int i = 0; i < kMessages; ++i) {
      EXPECT_TRUE(ring.out->Receive(kNever).value() == Message(i)) << i;
    }
  };
  EXPECT_EQ(InTwoProcesses(send, receive), 0);
}

TEST(SharedRingTest, KeepsTheMessageBeingReadAndRefusesWhatDoesNotFit) {
  const Ring ring(1, 128);
  EXPECT_TRUE(absl::IsDeadlineExceeded(ring.out->Receive(kAtOnce).status()));
  EXPECT_TRUE(absl::IsOutOfRange(ring.in->Send({Message(4)}, kAtOnce)));
  ASSERT_OK(ring.in->Send({Message(1)}, kAtOnce));
  ASSERT_OK_AND_ASSIGN(const Bytes first, ring.out->Receive(kAtOnce));
  ASSERT_OK(ring.in->Send({Message(2)}, kAtOnce));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      ring.in->Send({Message(3)}, absl::Now() + absl::Milliseconds(2))));
  EXPECT_TRUE(first == Message(1));
  EXPECT_TRUE(ring.out->Receive(kAtOnce).value() == Message(2));
  EXPECT_OK(ring.in->Send({Message(3)}, kAtOnce));
}

TEST(SharedRingTest, CancelEndsAWaitWheneverItComes) {
  for (int round = 0; round < 200; ++round) {
    const Ring ring(1, 64);
    const std::jthread canceller([&] { ring.out->Cancel(); });
    EXPECT_TRUE(absl::IsCancelled(ring.out->Receive(kNever).status()));
  }
}

TEST(SharedRingTest, RefusesOtherMemory) {
  ASSERT_OK_AND_ASSIGN(const FileDescriptor fd, CreateSharedMemory("x", 4096));
  EXPECT_THAT(MessageOf(OpenSharedRing(fd.get())),
              testing::HasSubstr("not a ring"));
}

TEST(TurnTest, ExcludesOtherProcessesAndOutlivesItsHolder) {
  Turn turn = Turn::Open(Turn::Create().value().get()).value();
  const MappedMemory memory =
      MappedMemory::Shared(CreateSharedMemory("x", 4).value().get()).value();
  int& count = *reinterpret_cast<int*>(memory.data());
  const auto add = [&] {
    for (int i = 0; i < 200; ++i) {
      const std::scoped_lock lock(turn);
      const int before = count;
      std::this_thread::yield();
      count = before + 1;
    }
  };
  const auto add_and_die_holding = [&] {
    add();
    turn.lock();
    return true;
  };
  EXPECT_EQ(InTwoProcesses(add_and_die_holding, add), 0);
  add();
  EXPECT_EQ(count, 600);
}

// No field has its default, so one that is left off the wire shows.
StepSequence FullSequence() {
  return {1,
          2,
          {3, 4},
          5,
          6,
          7,
          8,
          9,
          10,
          11,
          {{{12, -INFINITY}}, 13, 14, 15, 16, 17, 18, 19, 20, 21, true, 22},
          {23, 24},
          {{28, 29}, {}},
          25,
          26,
          Readout::kLogits,
          27};
}

TEST(StepTest, EveryFieldCrossesTheWire) {
  const Ring ring(2, 4096);
  const std::vector<float> activations = {1.5F, -2, 3};
  const Step step = {7,
                     8,
                     {FullSequence(), {}},
                     {{kEmbeddedRow, {{1, 2, 3}}}},
                     activations,
                     9,
                     {{PageCopy::To::kPool, 10, 11}}};
  const StepResult result = {7,
                             8,
                             {{{{1, -2, {{3, -4}}}},
                               {5},
                               absl::StatusCode::kInternal,
                               "NaN",
                               {6, 7},
                               1}},
                             9,
                             10};
  ASSERT_OK(Send(*ring.in, step, kAtOnce));
  ASSERT_OK(Send(*ring.in, result, kAtOnce));
  EXPECT_TRUE(ParseStep(ring.out->Receive(kAtOnce).value()).value() == step);
  EXPECT_TRUE(ParseStepResult(ring.out->Receive(kAtOnce).value()).value() ==
              result);
}

TEST(StepTest, TheLargestMessagesFitTheirBounds) {
  StepSequence sequence;
  sequence.pages.resize(5000);
  sequence.sampler.logit_biases.resize(kMaxLogitBiases);
  sequence.recent_tokens.resize(kMaxPenaltyWindow);
  const std::vector<float> activations(100 * 300);
  const Step step = {1,
                     1,
                     std::vector(3, sequence),
                     std::vector<StepRow>(100),
                     activations,
                     0,
                     std::vector<PageCopy>(3 * 3 * 5000)};
  EXPECT_OK(Send(*Ring(1, MaxStepBytes(3, 100, 5000, 300)).in, step, kAtOnce));

  const SequenceResult answer = {
      {{1, 0, std::vector<TokenLogprob>(kMaxTopLogprobs)}}};
  const SequenceResult vectors = {.readout = activations};
  EXPECT_OK(Send(*Ring(1, MaxStepResultBytes(1, 100 * 300)).in,
                 StepResult{1, 1, {vectors}}, kAtOnce));
  EXPECT_OK(Send(*Ring(1, MaxStepResultBytes(3, 0)).in,
                 StepResult{1, 1, std::vector(3, answer)}, kAtOnce));
}

TEST(StepTest, GarbageIsRefusedOrStaysWithinItsBytes) {
  const Ring ring(1, 4096);
  ASSERT_OK(Send(*ring.in, Step{1, 2, {FullSequence()}, {{3}}}, kAtOnce));
  ASSERT_OK_AND_ASSIGN(const Bytes whole, ring.out->Receive(kAtOnce));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(ParseStep(whole.first(size)).ok()) << size;
  }
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::byte> bytes(whole.begin(), whole.end());
    bytes[random() % bytes.size()] = static_cast<std::byte>(random());
    const Step step = ParseStep(bytes).value_or(Step{});
    ASSERT_LE(SizeInBytes(step.rows) + SizeInBytes(step.activations),
              std::ssize(bytes));
  }
}

}  // namespace
}  // namespace motley

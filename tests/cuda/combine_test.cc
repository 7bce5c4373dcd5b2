// A card in a group with two CPU members.

#include <thread>

#include "tests/cuda/card_test.h"
#include "transport/shared_group.h"

namespace motley {
namespace {

constexpr int kMembers = 3;
constexpr int kSumRows = 5;
constexpr int kSumCols = 2051;  // More values than the kernels have threads.
constexpr int kRounds = 3;

class CombineTest : public CardTest {};
MOTLEY_ON_EACH_CARD(CombineTest);

Values PartOf(int member, int round, int cols) {
  return RandomFloats(kSumRows * cols, 10 * member + round);
}

// Returns the sum, and then what is left in the member's last part.
Values RunMember(Harness& h, int member, Range cols) {
  const Matrix sum = h.Put(Values(kSumRows * kSumCols, 1), kSumCols);
  const Matrix part = h.Blank(kSumRows, cols.size());
  const auto combine = [&] { h->Combine({part, cols.begin}, sum); };
  const std::unique_ptr<Recording> recording = h->Record(combine);
  for (int round = 0; round < kRounds; ++round) {
    const Values values = PartOf(member, round, cols.size());
    h->Upload(values.data(), SizeInBytes(values), part.data);
    if (recording != nullptr && round > 0) {
      recording->Replay();
    } else {
      combine();
    }
    h.Finish();
  }
  Values result = h.Get(sum);
  std::ranges::copy(h.Get(part), std::back_inserter(result));
  return result;
}

TEST_P(CombineTest, EveryMemberGetsTheSumInOrderAndAClearedPart) {
  constexpr Range kColsOf[kMembers] = {
      {0, kSumCols}, {7, 2000}, {1500, kSumCols}};
  Values want(kSumRows * kSumCols, 1);
  for (int round = 0; round < kRounds; ++round) {
    for (int m = 0; m < kMembers; ++m) {
      const Range cols = kColsOf[m];
      const Values part = PartOf(m, round, cols.size());
      for (int i = 0; i < std::ssize(part); ++i) {
        want[i / cols.size() * kSumCols + cols.begin + i % cols.size()] +=
            part[i];
      }
    }
  }

  const FileDescriptor board =
      CreateSharedGroup(kMembers, kSumRows * kSumCols).value();
  std::vector<std::jthread> threads;
  threads.reserve(kMembers);
  for (int m = 0; m < kMembers; ++m) {
    threads.emplace_back([&, m] {
      const auto group = OpenSharedGroup(board.get(), m, false).value();
      Harness h = m == 1 ? Card() : Reference();
      ASSERT_EQ(h->Join(*group), absl::OkStatus());
      Values own = want;
      own.resize(want.size() + kSumRows * kColsOf[m].size());
      EXPECT_TRUE(RunMember(h, m, kColsOf[m]) == own) << "member " << m;
    });
  }
}

}  // namespace
}  // namespace motley

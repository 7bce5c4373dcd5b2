// What tests/e2e/test_hosts.py cannot bring about from outside.

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <limits>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "coordinator/hosts/share_transfer.h"
#include "coordinator/hosts/wires.h"
#include "coordinator/planner/planner.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace motley {
namespace {

using internal::Frame;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Both ends of a line in this process. Each frame to the agent first passes
// `network`, which may change it, or return false to break the line.
class Loop {
 public:
  explicit Loop(std::function<bool(Frame&)> network)
      : network_(std::move(network)) {}

  Line& coordinator() { return ends_[0]; }
  Line& agent() { return ends_[1]; }

 private:
  class End final : public Line {
   public:
    End(Loop& loop, int side) : loop_(loop), side_(side) {}

    bool Read(Frame& frame) override {
      std::deque<Frame>& inbox = loop_.inboxes_[side_];
      const auto ready = [&] { return loop_.broken_ || !inbox.empty(); };
      const absl::MutexLock lock(&loop_.mutex_, absl::Condition(&ready));
      if (inbox.empty()) return false;
      frame = inbox.front();
      inbox.pop_front();
      return true;
    }
    bool Write(const Frame& frame) override {
      Frame sent = frame;
      const absl::MutexLock lock(&loop_.mutex_);
      if (side_ == 0 && !loop_.network_(sent)) loop_.broken_ = true;
      if (!loop_.broken_) loop_.inboxes_[1 - side_].push_back(sent);
      return !loop_.broken_;
    }
    void Break() override {
      const absl::MutexLock lock(&loop_.mutex_);
      loop_.broken_ = true;
    }

   private:
    Loop& loop_;
    const int side_;
  };

  const std::function<bool(Frame&)> network_;
  absl::Mutex mutex_;
  bool broken_ = false;
  std::deque<Frame> inboxes_[2];
  End ends_[2] = {{*this, 0}, {*this, 1}};
};

class HostsTest : public ::testing::Test {
 protected:
  HostsTest() { EXPECT_NE(mkdtemp(store_.data()), nullptr); }
  ~HostsTest() override { std::filesystem::remove_all(store_); }

  internal::Plan PlanFor(const PlanOptions& options) const {
    const Machine machine = {.cores = 2, .memory_bytes = kGiB};
    return MakePlan(*ReadModelSpec(file_), machine, {}, options,
                    {{"a", machine}, {"b", machine}})
        ->plan;
  }

  absl::StatusOr<int64_t> Transfer(
      const internal::PieceList& list,
      std::function<bool(Frame&)> network = [](Frame&) { return true; }) {
    Loop loop(std::move(network));
    const std::jthread agent([&] {
      ReceiveShare(list, ShareCopy::Open(store_, model_, list, {}),
                   loop.agent())
          .IgnoreError();
    });
    auto sent =
        SendShare(list, file_.parts(), loop.coordinator(), [](int64_t) {});
    loop.coordinator().Break();
    return sent;
  }

  const GgufFile& file() const { return file_; }
  const internal::StoredModel& model() const { return model_; }
  const std::string& store() const { return store_; }

 private:
  const GgufFile file_ = *WriteAndOpen(TinyModel());
  const internal::StoredModel model_ = DescribeModel(file_);
  std::string store_ = ::testing::TempDir() + "motley-shares-XXXXXX";
};

TEST_F(HostsTest, WiresJoinOnlyMachinesThatNeedEachOther) {
  using enum Wire::Kind;
  EXPECT_THAT(WiresOf(PlanFor({.devices = {"cpu", "cpu"}})), ElementsAre());
  EXPECT_THAT(WiresOf(PlanFor({.devices = {"b", "b", "a"}})),
              ElementsAre(Wire{kRing, 0, 0, 2, {0}}, Wire{kRing, 2, 2, 1, {0}},
                          Wire{kRing, 3, 1, 0, {0}}));
  EXPECT_THAT(
      WiresOf(PlanFor({.devices = {"a", "b", "a"}, .split_mode = "tensor"})),
      ElementsAre(Wire{kRing, 0, 0, 1, {0, 2}}, Wire{kBoard, 0, 1, 2, {0, 2}},
                  Wire{kRing, 0, 0, 2, {1}}, Wire{kBoard, 0, 2, 1, {1}},
                  Wire{kRing, 1, 1, 0, {0}}));
}

TEST_F(HostsTest, AnInterruptedTransferGoesOnWhereItStopped) {
  const internal::PieceList list =
      *PiecesFor(file(), PlanFor({.split_mode = "tensor"}), 1);
  ASSERT_GT(list.pieces_size(), 20);
  int64_t arrived_bytes = 0;
  int frames = 0;
  EXPECT_THAT(MessageOf(Transfer(list,
                                 [&](Frame& frame) {
                                   if (++frames > 20) return false;
                                   arrived_bytes += std::ssize(frame.data());
                                   return true;
                                 })),
              HasSubstr("The connection broke"));
  EXPECT_EQ(Transfer(list).value_or(-1), BytesIn(list) - arrived_bytes);
  EXPECT_EQ(Transfer(list).value_or(-1), 0);
}

TEST_F(HostsTest, APieceThatIsDamagedOnItsWayIsNotKept) {
  const internal::PieceList list = *PiecesFor(file(), PlanFor({}), 1);
  EXPECT_THAT(MessageOf(Transfer(list,
                                 [](Frame& frame) {
                                   if (!frame.data().empty()) {
                                     ++frame.mutable_data()->back();
                                   }
                                   return true;
                                 })),
              HasSubstr("damaged on its way"));
  EXPECT_EQ(Transfer(list).value_or(-1), BytesIn(list));
}

// Columns of several shares lie side by side, so this also shows that writing
// one spoils no other.
TEST_F(HostsTest, TheSharesOfAnyPlanAddUpToTheModel) {
  std::mt19937 random(4);
  for (int round = 0; round < 8; ++round) {
    SCOPED_TRACE(round);
    const auto share = [&] { return 1.0 + random() % 4; };
    PlanOptions options = {.layer_shares = {share(), share(), share()},
                           .split_mode = round % 2 == 0 ? "tensor" : "layer"};
    if (round % 4 >= 2) {
      options.devices = {"cpu", "a", "b"};
      options.expert_hosts = {"b", "a"};
    }
    std::filesystem::remove_all(store());
    const internal::Plan plan = PlanFor(options);
    for (const int machine : {0, 1, 2}) {
      const internal::PieceList list = *PiecesFor(file(), plan, machine);
      EXPECT_LT(BytesIn(list), model().file_bytes(0));
      ASSERT_OK(Transfer(list));
    }
    ASSERT_OK_AND_ASSIGN(const GgufFile copy,
                         GgufFile::Open(SharePaths(store(), model())->front()));
    for (const GgufTensor& tensor : file().tensors()) {
      EXPECT_TRUE(copy.FindTensor(tensor.name)->data == tensor.data)
          << tensor.name;
    }
  }
}

TEST_F(HostsTest, DiskSpaceIsCountedInTheBlocksThatAreStillToBeWritten) {
  constexpr int64_t kBlock = 4096;
  const auto runs = [](int64_t offset, int64_t stride, int64_t count) {
    internal::PieceList list;
    internal::Piece& piece = *list.add_pieces();
    piece.set_offset(offset);
    piece.set_run_bytes(8);
    piece.set_stride(stride);
    piece.set_runs(count);
    return list;
  };
  const auto missing = [&](const internal::PieceList& list) {
    return ShareCopy::Open(store(), model(), list, {}).value().missing_bytes();
  };
  const internal::PieceList columns = runs(0, kBlock / 4, 16);
  const internal::PieceList far_apart = runs(20 * kBlock, 3 * kBlock, 2);
  EXPECT_EQ(missing(columns), 4 * kBlock);
  ASSERT_OK(Transfer(columns));
  EXPECT_EQ(missing(columns), 0);
  EXPECT_EQ(missing(far_apart), 2 * kBlock);
}

TEST_F(HostsTest, NothingIsWrittenOutsideTheCopy) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const int64_t size = model().file_bytes(0);
  const struct {
    int file;
    int64_t offset, run_bytes, stride, runs;
  } cases[] = {{1, 0, 1, 1, 1},        {-1, 0, 1, 1, 1},
               {0, -1, 1, 1, 1},       {0, size - 1, 2, 2, 1},
               {0, size - 4, 1, 4, 2}, {0, kHuge, 1, 1, 1},
               {0, 0, 1, kHuge, 3},    {0, 0, 1, 2, kHuge},
               {0, 8, 1, -4, 9},       {0, 0, 0, 0, 1}};
  for (const auto& c : cases) {
    internal::PieceList list;
    internal::Piece& piece = *list.add_pieces();
    piece.set_file(c.file);
    piece.set_offset(c.offset);
    piece.set_run_bytes(c.run_bytes);
    piece.set_stride(c.stride);
    piece.set_runs(c.runs);
    EXPECT_THAT(MessageOf(ShareCopy::Open(store(), model(), list, {})),
                HasSubstr("outside the model"))
        << piece.ShortDebugString();
  }
  EXPECT_TRUE(std::filesystem::is_empty(store()));

  internal::StoredModel climber = model();
  climber.set_id("../../../../../../../../../../..");
  EXPECT_THAT(SharePaths("/store", climber).value(),
              ElementsAre("/store/v1/2e2e2f2e2e2f2e2e/model.share"));
}

TEST(ParseEndpointTest, TakesOnlyHostAndPort) {
  const struct {
    const char *given, *want;
  } cases[] = {{"box:7070", "box:7070"},
               {" [::1]:80 ", "[::1]:80"},
               {":0", "0.0.0.0:0"},
               {"box", ""},
               {"7070", ""},
               {"::1", ""},
               {"box:65536", ""},
               {"box:-1", ""},
               {"http://box:80", ""},
               {"", ""}};
  for (const auto& c : cases) {
    const absl::StatusOr<Endpoint> parsed = ParseEndpoint(c.given, "--join");
    EXPECT_EQ(parsed.ok() ? parsed->ToString() : "", c.want) << c.given;
  }
}

}  // namespace
}  // namespace motley

// Stages on a virtual card that has exactly the planner's budget.

#include <cuda_runtime.h>

#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/planner/budget.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "tests/virtual_gpu/virtual_gpu.h"
#include "transport/shared_group.h"

namespace motley {
namespace {

constexpr Range kStageLayers = {0, 2};
constexpr Capacity kRoom = {1, kSlotPages, 0, 100, 12};

size_t FreeOnCard() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  EXPECT_EQ(cudaMemGetInfo(&free_bytes, &total_bytes), cudaSuccess);
  return free_bytes;
}

TEST(CardBudgetTest, ABudgetIsExactlyWhatTheStageAllocates) {
  virtual_gpu::Install("p100");
  const GgufFile file = WriteAndOpen(TinyModel()).value();
  const ModelSpec plain = ReadModelSpec(file).value();
  const std::vector<float> zeros(size_t{2} * kTinyWidth * kTinyWidth);
  ModelSpec drafting = plain;
  drafting.drafter = {
      .embedding_norm = plain.head_norm,
      .hidden_norm = plain.head_norm,
      .projection = {TensorType::kF32,
                     reinterpret_cast<const std::byte*>(zeros.data()),
                     1,
                     kTinyWidth,
                     2 * kTinyWidth,
                     {{0, kTinyWidth}}},
      .block = plain.blocks.back(),
      .head_norm = plain.head_norm};
  drafting.SetCacheTypes({TensorType::kQ8_0, TensorType::kQ4_0});
  for (const auto& [slots, drafts] :
       {std::pair(1, 0), {3, 0}, {70, 0}, {1, 2}, {5, 4}}) {
    const ModelSpec& model = drafts > 0 ? drafting : plain;
    internal::Capacity c;
    c.set_draft_rows(drafts);
    c.set_slots(slots);
    c.set_pages(7);
    c.set_sequence_tokens(100);
    c.set_step_rows(37);
    for (const Range layers : {Range{0, 1}, {1, 3}, {3, 4}, {0, 4}}) {
      SCOPED_TRACE(absl::StrCat(slots, " slots, from layer ", layers.begin));
      ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Backend> backend,
                           MakeCudaBackend({.arena_bytes = DeviceBytes(
                                                CardBudget(model, layers, c)),
                                            .plain = true}));
      const size_t beside_arena = FreeOnCard();
      ASSERT_OK(Stage::Load(*backend, model,
                            {layers, {slots, 7, 0, 100, 37, drafts}},
                            [](const WeightSource&) {}));
      EXPECT_EQ(FreeOnCard(), beside_arena);
      ASSERT_OK(backend->Allocate(1));
      EXPECT_LT(FreeOnCard(), beside_arena);
    }
  }
}

TEST(CardBudgetTest, SoIsAMembersBudget) {
  virtual_gpu::Install("p100");
  const GgufFile file = WriteAndOpen(TinyModel()).value();
  const ModelSpec model = ReadModelSpec(file).value();
  internal::Capacity c;
  c.set_slots(3);
  c.set_pages(7);
  c.set_sequence_tokens(100);
  c.set_step_rows(37);
  constexpr Range kStage = {1, 4};
  const std::vector<Share> shares = Divide(model, kStage, {{9, 4, 1}, 1, 2});
  const FileDescriptor board = CreateSharedGroup(4, 37 * kTinyWidth).value();
  for (int m = 0; m < 3; ++m) {
    SCOPED_TRACE(m);
    const ModelSpec own = TakeShare(model, kStage, shares[m]);
    const Role role = RoleOf(shares, m);
    const auto group = OpenSharedGroup(board.get(), m, false).value();
    const int64_t bytes = DeviceBytes(CardBudget(own, kStage, c, role));
    const auto backend = MakeCudaBackend({.arena_bytes = bytes}).value();
    const size_t beside_arena = FreeOnCard();
    ASSERT_OK(Stage::Load(*backend, own,
                          {kStage, {3, 7, 0, 100, 37}, {}, role, group.get()},
                          [](const WeightSource&) {}));
    EXPECT_EQ(FreeOnCard(), beside_arena);
    ASSERT_OK(backend->Allocate(1));
    EXPECT_LT(FreeOnCard(), beside_arena);
  }
}

// A card that borrows from a host, which runs on a thread.
class BorrowerTest : public testing::Test {
 protected:
  struct Member {
    std::vector<ExpertStore> stores;
    std::unique_ptr<Group> group;
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Stage> stage;
  };

  BorrowerTest() {
    virtual_gpu::Install("p104");
    for (LayerShare& layer : shares_[0].layers) {
      layer.cached_experts = 2;
      layer.streamed = true;
    }
    shares_[0].ferrying = {.experts_at_once = 2, .dock_bytes = kMiB};
    host_.backend = MakeCpuBackend("auto", 1).value();
    Load(1, host_);
    card_.backend = MakeCudaBackend({.arena_bytes = PlannedBytes()}).value();
  }

  int64_t PlannedBytes() const {
    internal::Capacity c;
    c.set_slots(kRoom.slots);
    c.set_pages(kRoom.pages);
    c.set_sequence_tokens(kRoom.sequence_tokens);
    c.set_step_rows(kRoom.step_rows);
    return DeviceBytes(CardBudget(TakeShare(model_, kStageLayers, shares_[0]),
                                  kStageLayers, c, RoleOf(shares_, 0))) +
           LoanScratchBytes(shares_[0], model_.experts());
  }

  void Load(int index, Member& member) {
    member.stores.push_back(
        ExpertStore::Open(store_.get(), model_, kStageLayers, shares_[1])
            .value());
    member.group = OpenSharedGroup(board_.get(), index, false).value();
    const Stage::Setup setup = {.layers = kStageLayers,
                                .capacity = kRoom,
                                .role = RoleOf(shares_, index),
                                .group = member.group.get(),
                                .loans = {shares_[index], kRoom.step_rows,
                                          absl::MakeSpan(member.stores)}};
    member.stage = Stage::Load(*member.backend,
                               TakeShare(model_, kStageLayers, shares_[index]),
                               setup, [](const WeightSource&) {})
                       .value();
  }

  virtual_gpu::Counts Run(Range part) {
    Step step;
    Add(step, 0, Tokens(40, 7), part).pages.resize(1);
    virtual_gpu::TakeCounts();
    const std::jthread host([&] { EXPECT_OK(host_.stage->Run(step)); });
    EXPECT_OK(card_.stage->Run(step));
    return virtual_gpu::TakeCounts();
  }

  const GgufFile file_ = WriteAndOpen(TinyModel()).value();
  const ModelSpec model_ = ReadModelSpec(file_).value();
  std::vector<Share> shares_ =
      Divide(model_, kStageLayers, {{1}, 1, kStageLayers.end});
  const FileDescriptor store_ = CreateSharedMemory("experts", 0).value();
  const FileDescriptor board_ =
      CreateSharedGroup(2, int64_t{kRoom.step_rows} * kTinyWidth).value();
  Member host_;
  Member card_;
};

TEST_F(BorrowerTest, AllocatesExactlyItsBudget) {
  const size_t beside_arena = FreeOnCard();
  Load(0, card_);
  EXPECT_EQ(FreeOnCard(), beside_arena);
  ASSERT_OK(card_.backend->Allocate(1));
  EXPECT_LT(FreeOnCard(), beside_arena);
}

TEST_F(BorrowerTest, NoStepWaitsForAnUpload) {
  Load(0, card_);
  EXPECT_EQ(Run({0, kRoom.step_rows}).host_waits, 1);
  EXPECT_GT(card_.stage->loan_totals().streamed_bytes, 0);

  // A virtual stream does only what is waited for. So the first uploads are
  // still under way after their own step and the next.
  for (int row = kRoom.step_rows; row < kRoom.step_rows + 8; ++row) {
    const virtual_gpu::Counts counts = Run({row, row + 1});
    EXPECT_EQ(counts.host_waits, 1);
    EXPECT_EQ(counts.graph_launches, 1);
    if (row <= kRoom.step_rows + 1) {
      EXPECT_EQ(card_.stage->loan_totals().cache.uploads, 0);
    }
  }
  EXPECT_GT(card_.stage->loan_totals().cache.hits, 0);
}

}  // namespace
}  // namespace motley

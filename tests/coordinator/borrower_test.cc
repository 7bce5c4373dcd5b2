// A virtual card that borrows from a host, which runs on a thread.

#include <cuda_runtime.h>

#include <memory>
#include <thread>
#include <vector>

#include "coordinator/planner/budget.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "tests/virtual_gpu/virtual_gpu.h"
#include "transport/shared_group.h"

namespace motley {
namespace {

constexpr Range kLayers = {0, 2};
constexpr Capacity kRoom = {1, kSlotPages, 0, 100, 12};

size_t FreeOnCard() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  EXPECT_EQ(cudaMemGetInfo(&free_bytes, &total_bytes), cudaSuccess);
  return free_bytes;
}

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
    return DeviceBytes(CardBudget(TakeShare(model_, kLayers, shares_[0]),
                                  kLayers, c, RoleOf(shares_, 0))) +
           LoanScratchBytes(shares_[0], model_.experts());
  }

  void Load(int index, Member& member) {
    member.stores.push_back(
        ExpertStore::Open(store_.get(), model_, kLayers, shares_[1]).value());
    member.group = OpenSharedGroup(board_.get(), index, false).value();
    const Stage::Setup setup = {.layers = kLayers,
                                .capacity = kRoom,
                                .role = RoleOf(shares_, index),
                                .group = member.group.get(),
                                .loans = {shares_[index], kRoom.step_rows,
                                          absl::MakeSpan(member.stores)}};
    member.stage =
        Stage::Load(*member.backend, TakeShare(model_, kLayers, shares_[index]),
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
  std::vector<Share> shares_ = Divide(model_, kLayers, {{1}, 1, kLayers.end});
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

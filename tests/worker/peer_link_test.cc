// Links between virtual cards, each in a process of its own.

#include <cstdlib>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_link.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "tests/virtual_gpu/processes.h"
#include "transport/shared_group.h"
#include "worker/proof/link_check.h"

namespace motley {
namespace {

using testing::Each;

class PeerLinkTest : public testing::Test {
 protected:
  PeerLinkTest() {
    setenv("MOTLEY_NCCL", MOTLEY_VIRTUAL_NCCL, 1);
    unsetenv("MOTLEY_VIRTUAL_LINK");
  }

  // Expects `body` to pass at each end of a link, which has been checked.
  void AtEachEnd(int ranks,
                 const std::function<void(int rank, PeerLink& link)>& body) {
    ASSERT_OK(cuda::StartNccl(/*across_hosts=*/false));
    const std::string name = cuda::NameNcclLink().value();
    const auto run = [&](int rank) {
      const LinkEnd end = {rank, ranks, model_.width(), 20};
      const auto backend = MakeCudaBackend({}).value();
      ASSERT_OK(backend->ReserveWorkspace({}));
      const auto link = cuda::JoinNcclLink(name, end, *backend).value();
      verdict_ = CheckLink(*backend, *link, end, /*sends=*/ranks == 2);
      backend_ = MakeCudaBackend({}).value();
      body(rank, *link);
    };
    EXPECT_THAT(virtual_gpu::OnEachCard("p100,p100,p100", ranks, run), Each(0));
  }

  std::unique_ptr<Stage> Load(const ModelSpec& model, Stage::Setup setup) {
    setup.capacity = kCapacity;
    checkpoints_.resize(FootprintOf(model, setup.layers).state_bytes *
                        kCapacity.checkpoints);
    setup.checkpoints = absl::MakeSpan(checkpoints_);
    return Stage::Load(*backend_, model, setup, [](const WeightSource&) {})
        .value();
  }

  // A prompt, and then a token for which a graph is replayed.
  std::vector<Step> Steps() const {
    const Tokens tokens = {3, 1, 4, 15, 9, 26, 5, 35, 8, 9, 7, 9};
    std::vector<Step> steps(2);
    Add(steps[0], 0, tokens, {0, 11});
    Add(steps[1], 0, tokens, {11, 12});
    return steps;
  }

  Logits RunAndCount(Stage& stage) const {
    EXPECT_OK(stage.Run(Steps()[0]));
    virtual_gpu::TakeCounts();
    const Stage::Output output = stage.Run(Steps()[1]).value();
    const virtual_gpu::Counts counts = virtual_gpu::TakeCounts();
    EXPECT_EQ(counts.graph_launches, 1);
    EXPECT_EQ(counts.host_waits, 1);
    EXPECT_EQ(counts.allocations, 0);
    if (!stage.is_last()) {
      EXPECT_EQ(counts.bytes_to_host, 0);
    }
    return LogitsOf(output);
  }

  const GgufFile file_ = WriteAndOpen(TinyModel()).value();
  const ModelSpec model_ = ReadModelSpec(file_).value();
  absl::Status verdict_;
  std::vector<std::byte> checkpoints_;
  std::unique_ptr<Backend> backend_;
};

TEST_F(PeerLinkTest, ShortSumsGoInTheMembersOrder) {
  AtEachEnd(3, [&](int rank, PeerLink& link) {
    EXPECT_OK(verdict_);
    ASSERT_OK(backend_->ReserveWorkspace({}));
    link.Attach(*backend_);
    const int size = kDecodeRows * model_.width();
    std::vector<float> values(2 * size, 0);
    const float parts[] = {1e30F, -1e30F, 1};
    std::fill_n(values.begin(), size, parts[rank]);
    auto* both = reinterpret_cast<float*>(
        backend_->Allocate(SizeInBytes(values)).value());
    backend_->Upload(values.data(), SizeInBytes(values), both);
    link.AddUp({both, kDecodeRows, model_.width()},
               {both + size, kDecodeRows, model_.width()});
    backend_->Download(both, SizeInBytes(values), values.data());
    ASSERT_OK(backend_->Finish());
    EXPECT_THAT(absl::MakeSpan(values).first(size), Each(0));
    EXPECT_THAT(absl::MakeSpan(values).last(size), Each(1));
  });
}

TEST_F(PeerLinkTest, TheCheckFindsOneWrongBitWhereItArrives) {
  for (const char* flaw : {"corrupt:1", "corrupt-sums:1"}) {
    setenv("MOTLEY_VIRTUAL_LINK", flaw, 1);
    AtEachEnd(2, [&](int rank, PeerLink&) {
      EXPECT_EQ(verdict_.code(),
                rank == 1 ? absl::StatusCode::kDataLoss : absl::StatusCode::kOk)
          << flaw;
    });
  }
}

TEST_F(PeerLinkTest, StagesDecodeInOneGraphAndOneWaitWithoutTheHost) {
  AtEachEnd(2, [&](int rank, PeerLink& link) {
    if (rank == 0) {
      RunAndCount(
          *Load(model_, {.layers = {0, 1},
                         .peers = {.outputs = {&link}, .reach_all = true}}));
      return;
    }
    const Logits got = RunAndCount(
        *Load(model_, {.layers = {1, kTinyLayers}, .peers = {.input = &link}}));
    Stages whole(model_, {kTinyLayers},
                 [](Range) { return MakeCudaBackend({}).value(); });
    ASSERT_OK(whole.Run(Steps()[0]));
    EXPECT_EQ(got, whole.Run(Steps()[1]).value());
  });
}

TEST_F(PeerLinkTest, MembersDecodeInOneGraphAndOneWait) {
  const Range layers = {0, kTinyLayers};
  const std::vector<Share> shares = Divide(model_, layers, {.weights = {1, 1}});
  const FileDescriptor board =
      CreateSharedGroup(2, kCapacity.slots * kTinyVocabulary).value();
  AtEachEnd(2, [&](int rank, PeerLink& link) {
    const auto group = OpenSharedGroup(board.get(), rank, false).value();
    RunAndCount(*Load(TakeShare(model_, layers, shares[rank]),
                      {.layers = layers,
                       .role = RoleOf(shares, rank),
                       .group = group.get(),
                       .peers = {.sums = &link}}));
    // Only the two rounds of logits at most have crossed the board.
    EXPECT_LE(group->board().seats[rank].round, 2);
    backend_.reset();
  });
}

}  // namespace
}  // namespace motley

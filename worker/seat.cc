#include "worker/seat.h"

#include <utility>
#include <vector>

#include "base/progress.h"
#include "base/status.h"
#include "model/architectures/planned.h"
#include "transport/shared_group.h"
#include "transport/shared_ring.h"

namespace motley {
namespace {

std::vector<Share> SharesOf(const internal::Stage& stage) {
  std::vector<Share> shares;
  for (const internal::StageMember& member : stage.members()) {
    shares.push_back(ShareOf(member));
  }
  return shares;
}

absl::StatusOr<StepLoop::Links> OpenLinks(const internal::LoadRequest& request,
                                          const internal::Seat& seat) {
  const internal::CpuDevice& cpu =
      request.plan().workers(request.worker()).cpu();
  StepLoop::Links links = {.epoch = request.epoch(),
                           .stage = seat.stage(),
                           .traces = request.traces()};
  ASSIGN_OR_RETURN(links.input, OpenSharedRing(seat.input_fd(), cpu.spins()));
  for (const int fd : seat.output_fds()) {
    ASSIGN_OR_RETURN(links.outputs.emplace_back(), OpenSharedRing(fd));
  }
  if (cpu.takes_turns()) {
    ASSIGN_OR_RETURN(links.turn, Turn::Open(request.turn_fd()));
  }
  return links;
}

// The seat's links to other cards. A member of the next stage that one of them
// reaches gets its steps ahead, and without activations.
Stage::PeerLinks TakePeerLinks(Peers& peers, const internal::Seat& seat,
                               StepLoop::Links& links) {
  constexpr auto kActivations = internal::PeerLink::ACTIVATIONS;
  Stage::PeerLinks own = {
      .sums = peers.Find(internal::PeerLink::SUMS, seat.stage(), 0),
      .input = peers.Find(kActivations, seat.stage(), seat.member())};
  for (int member = 0; std::unique_ptr<Channel>& output : links.outputs) {
    if (PeerLink* link = peers.Find(kActivations, seat.stage() + 1, member++)) {
      own.outputs.push_back(link);
      links.ahead.push_back(std::move(output));
    }
  }
  std::erase(links.outputs, nullptr);
  own.reach_all = links.outputs.empty();
  return own;
}

// Once a tensor is on the device, the process need not hold it twice.
void OnLoaded(const WeightSource& source) {
  NoteProgress();
  const int64_t bytes = source.stored_row_bytes() * source.stored_rows;
  for (const std::byte* matrix : source.scattered) {
    DropFilePages(absl::MakeSpan(matrix, bytes));
  }
  if (!source.scattered.empty()) return;
  DropFilePages(absl::MakeSpan(source.data, bytes * source.matrices));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Seat>> Seat::Load(
    const internal::LoadRequest& request, const internal::Seat& seat,
    const ModelSpec& model, std::unique_ptr<Backend> backend, Peers* peers) {
  const internal::Plan& plan = request.plan();
  const internal::Stage& stage = plan.stages(seat.stage());
  const std::vector<Share> shares = SharesOf(stage);
  const Role role = RoleOf(shares, seat.member());

  std::unique_ptr<Seat> own(new Seat);
  own->backend_ = std::move(backend);
  ASSIGN_OR_RETURN(StepLoop::Links links, OpenLinks(request, seat));
  ASSIGN_OR_RETURN(own->checkpoints_,
                   MappedMemory::Shared(request.checkpoints_fd()));
  if (role.grouped) {
    ASSIGN_OR_RETURN(
        own->group_,
        OpenSharedGroup(seat.group_fd(), seat.member(),
                        plan.workers(request.worker()).cpu().spins()));
    links.board = &own->group_->board();
    links.sums_per_step = 2 * role.shared_layers;
  }

  for (const internal::Store& store : seat.stores()) {
    ASSIGN_OR_RETURN(
        ExpertStore opened,
        ExpertStore::Open(store.fd(), model, RangeOf(stage.layers()),
                          shares[store.member()]));
    own->stores_.push_back(std::move(opened));
  }

  const internal::Capacity& c = plan.capacity();
  const Stage::Setup setup = {
      .layers = RangeOf(stage.layers()),
      .capacity = {c.slots(), c.pages(), c.checkpoints(), c.sequence_tokens(),
                   c.step_rows(), c.draft_rows(), c.logit_rows(),
                   c.host_pages()},
      .checkpoints =
          absl::MakeSpan(own->checkpoints_.data(), own->checkpoints_.size()),
      .role = role,
      .group = own->group_.get(),
      .peers = peers != nullptr ? TakePeerLinks(*peers, seat, links)
                                : Stage::PeerLinks(),
      .loans = {shares[seat.member()], stage.stream_rows(),
                absl::MakeSpan(own->stores_)}};
  ASSIGN_OR_RETURN(
      std::unique_ptr<Stage> loaded,
      Stage::Load(*own->backend_,
                  TakeShare(model, setup.layers, shares[seat.member()]), setup,
                  OnLoaded));
  own->loop_ = std::make_unique<StepLoop>(std::move(loaded), std::move(links));
  return own;
}

}  // namespace motley

#include "worker/card_peers.h"

#include <map>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_link.h"
#include "worker/proof/link_check.h"

namespace motley {
namespace {

absl::StatusOr<std::unique_ptr<PeerLink>> JoinAndCheck(
    const internal::PeerLinkRequest& request, int card) {
  const LinkEnd end = {.rank = request.rank(),
                       .ranks = request.link().workers_size(),
                       .width = request.width(),
                       .most_rows = request.step_rows()};
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                   MakeCudaBackend({.card = card}));
  RETURN_IF_ERROR(backend->ReserveWorkspace({}));
  ASSIGN_OR_RETURN(std::unique_ptr<PeerLink> link,
                   cuda::JoinNcclLink(request.name().id(), end, *backend));
  const bool sends = request.link().cargo() == internal::PeerLink::ACTIVATIONS;
  RETURN_IF_ERROR(CheckLink(*backend, *link, end, sends));
  return link;
}

class CardPeers final : public Peers {
 public:
  absl::Status Name(const internal::PeerLinkRequest& request,
                    internal::PeerLinkName& name) override {
    RETURN_IF_ERROR(cuda::StartNccl(request.across_hosts()).status());
    ASSIGN_OR_RETURN(*name.mutable_id(), cuda::NameNcclLink());
    return absl::OkStatus();
  }

  absl::Status Join(const internal::PeerLinkRequest& request,
                    internal::JoinedPeerLink& joined) override {
    ASSIGN_OR_RETURN(*joined.mutable_nccl_version(),
                     cuda::StartNccl(request.across_hosts()));
    ASSIGN_OR_RETURN(const int card, cuda::FindCard(request.card_uuid()));
    const internal::PeerLink& link = request.link();
    ASSIGN_OR_RETURN(links_[Key(link.cargo(), link.stage(), link.member())],
                     JoinAndCheck(request, card));
    ASSIGN_OR_RETURN(const int64_t free_bytes, cuda::FreeBytes(card));
    joined.set_free_bytes(free_bytes);
    return absl::OkStatus();
  }

  PeerLink* Find(internal::PeerLink::Cargo cargo, int stage,
                 int member) override {
    const auto found = links_.find({cargo, stage, member});
    return found == links_.end() ? nullptr : found->second.get();
  }

 private:
  using Key = std::tuple<internal::PeerLink::Cargo, int, int>;

  std::map<Key, std::unique_ptr<PeerLink>> links_;
};

}  // namespace

std::unique_ptr<Peers> MakeCardPeers() { return std::make_unique<CardPeers>(); }

}  // namespace motley

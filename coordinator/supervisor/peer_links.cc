#include "coordinator/supervisor/peer_links.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/supervisor/patience.h"
#include "glog/logging.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

using internal::PeerLink;

int64_t SeatsOf(const internal::Plan& plan, int worker) {
  int64_t seats = 0;
  for (const internal::Stage& stage : plan.stages()) {
    seats += std::ranges::count(stage.members(), worker,
                                &internal::StageMember::worker);
  }
  return seats;
}

const char* HintsOnHanging(bool across_hosts) {
  return across_hosts
             ? "A firewall can hang a link, and so can a wrong interface, "
               "which NCCL_SOCKET_IFNAME corrects."
             : "An IOMMU, PCIe ACS or a virtual machine can hang a link; "
               "NCCL_P2P_DISABLE=1 may help.";
}

// In the order of a step's way through the stages.
std::vector<PeerLink> LinksBetweenCards(const internal::Plan& plan) {
  std::vector<PeerLink> links;
  const auto consider = [&](PeerLink::Cargo cargo, int stage, int member,
                            const std::vector<int>& workers) {
    const auto is_card = [&](int worker) {
      return plan.workers(worker).has_cuda();
    };
    if (workers.front() == workers.back() ||
        !std::ranges::all_of(workers, is_card))
      return;
    PeerLink& link = links.emplace_back();
    link.set_cargo(cargo);
    link.set_stage(stage);
    link.set_member(member);
    link.mutable_workers()->Assign(workers.begin(), workers.end());
  };
  for (int s = 0; s < plan.stages_size(); ++s) {
    std::vector<int> members;
    for (int m = 0; m < plan.stages(s).members_size(); ++m) {
      members.push_back(plan.stages(s).members(m).worker());
      if (s == 0) continue;
      consider(PeerLink::ACTIVATIONS, s, m,
               {plan.stages(s - 1).members(0).worker(), members.back()});
    }
    consider(PeerLink::SUMS, s, 0, members);
  }
  return links;
}

absl::Status CheckRoom(const internal::WorkerPlan& worker, int64_t free_bytes) {
  internal::Card card = worker.cuda().card();
  card.set_free_bytes(free_bytes);
  const int64_t needed_bytes =
      std::max(DeviceBytes(worker.budget()), kSelfCheckBytes);
  if (needed_bytes <= CardRoom(card)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "NCCL leaves %s room for %s, and its part of the model needs %s. A "
      "smaller %s makes room.",
      worker.name(), FormatBytes(CardRoom(card)), FormatBytes(needed_bytes),
      // The cache would take whatever the others free.
      worker.cached_experts() > 0 ? "--expert-cache" : "-c or -ngl"));
}

std::string CargoOf(const PeerLink& link) {
  return absl::AsciiStrToLower(PeerLink::Cargo_Name(link.cargo()));
}

}  // namespace

absl::StatusOr<PeerLinks> PeerLinks::For(const internal::Plan& plan,
                                         absl::string_view transport,
                                         bool encrypted) {
  PeerLinks peers;
  peers.plan_ = plan;
  peers.demanded_ = transport == "nccl";
  ASSIGN_OR_RETURN(peers.patience_, SecondsIn("MOTLEY_LINK_SECONDS", 30));
  for (PeerLink& link : LinksBetweenCards(plan)) {
    const auto is_elsewhere = [&](int worker) {
      return plan.workers(worker).machine() !=
             plan.workers(link.workers(0)).machine();
    };
    const bool across_hosts = std::ranges::any_of(link.workers(), is_elsewhere);
    Link& added = peers.links_.emplace_back(
        Link{std::move(link), across_hosts, transport != "shm"});
    if (across_hosts && encrypted && transport == "auto") {
      added.uses_nccl = false;
      added.problem = "NCCL has no TLS. --transport nccl uses it all the same.";
    }
    if (added.uses_nccl) peers.RuleOutForLoans(added);
  }
  if (peers.demanded_ && peers.links_.empty()) {
    return absl::InvalidArgumentError(
        "--transport nccl has nothing to carry: no two cards follow each other "
        "in this plan, or share layers without a CPU. Name two cards in "
        "--devices, or pass --transport auto.");
  }
  if (peers.demanded_ && std::ranges::none_of(peers.links_, &Link::uses_nccl)) {
    const Link& link = peers.links_.front();
    return absl::InvalidArgumentError(
        absl::StrFormat("--transport nccl cannot carry the %s. %s",
                        peers.NameOf(link), link.problem));
  }
  return peers;
}

void PeerLinks::RuleOutForLoans(Link& link) const {
  std::vector<std::string> reasons;
  bool caches = false;
  for (const int worker : link.link.workers()) {
    caches |= plan_.workers(worker).cached_experts() > 0;
    // Seats run on threads of their own, and NCCL can deadlock if calls race.
    if (SeatsOf(plan_, worker) == 1) continue;
    reasons.push_back(absl::StrCat(
        plan_.workers(worker).name(),
        " streams experts for another stage, which rules NCCL out; "
        "--stream-on none ends that."));
  }
  if (caches && !demanded_) {
    reasons.emplace_back(
        "The expert cache takes the memory that NCCL needs; --expert-cache 0 "
        "or --transport nccl leaves room.");
  }
  if (reasons.empty()) return;
  link.uses_nccl = false;
  link.problem = absl::StrJoin(reasons, " ");
  link.by_design = !demanded_;
}

absl::Status PeerLinks::Join(LinkCalls& calls) {
  for (Link& link : links_) {
    if (!link.uses_nccl) continue;
    const absl::Time deadline = absl::Now() + patience_;
    const absl::StatusOr<internal::PeerLinkName> name =
        calls.Name(RequestFor(link, 0), deadline);
    if (name.ok() && link.across_hosts &&
        !std::exchange(told_of_ports_, true)) {
      LOG(WARNING) << "NCCL listens on the network between hosts, on ports of "
                      "its own that know neither the token nor TLS. "
                      "--transport shm opens none.";
    }
    const absl::Status status =
        name.ok() ? JoinEnds(calls, *name, deadline, link) : name.status();
    if (status.ok()) continue;
    RETURN_IF_ERROR(Avoid(link, status));
    // A worker that lacks the library has begun nothing.
    if (!absl::IsNotFound(name.status())) {
      return absl::AbortedError(absl::StrFormat("NCCL cannot carry the %s. %s",
                                                NameOf(link), link.problem));
    }
  }
  return absl::OkStatus();
}

bool PeerLinks::Suspects(std::optional<int> worker) const {
  const auto is_its_own = [&](const Link& link) {
    return link.uses_nccl &&
           (!worker || absl::c_linear_search(link.link.workers(), *worker));
  };
  return !demanded_ && std::ranges::any_of(links_, is_its_own);
}

void PeerLinks::NoteStall(const absl::Status& failure) {
  // One link's stall holds up the others, so the culprit is not known.
  AvoidAll(failure.message(), /*hung=*/true);
}

void PeerLinks::NoteFailureToLoad(const absl::Status& failure) {
  AvoidAll(
      absl::StrCat("The model did not load with NCCL. ", failure.message()));
}

void PeerLinks::NoteDeath(const absl::Status& failure) {
  if (++deaths_ < 2) return;
  AvoidAll(absl::StrCat("Workers that use NCCL were lost twice. ",
                        failure.message()));
}

void PeerLinks::AvoidAll(absl::string_view problem, bool hung) {
  for (Link& link : links_) {
    if (!std::exchange(link.uses_nccl, false)) continue;
    link.problem = std::string(problem);
    if (hung)
      absl::StrAppend(&link.problem, " ", HintsOnHanging(link.across_hosts));
  }
}

internal::PeerLinkRequest PeerLinks::RequestFor(const Link& link,
                                                int rank) const {
  internal::PeerLinkRequest request;
  *request.mutable_link() = link.link;
  request.set_rank(rank);
  request.set_card_uuid(
      plan_.workers(link.link.workers(rank)).cuda().card().uuid());
  request.set_across_hosts(std::ranges::any_of(links_, [&](const Link& each) {
    return each.across_hosts && each.uses_nccl &&
           absl::c_linear_search(each.link.workers(), link.link.workers(rank));
  }));
  request.set_width(plan_.width());
  request.set_step_rows(plan_.capacity().step_rows());
  return request;
}

absl::Status PeerLinks::JoinEnds(LinkCalls& calls,
                                 const internal::PeerLinkName& name,
                                 absl::Time deadline, Link& link) const {
  const int ranks = link.link.workers_size();
  std::vector<internal::PeerLinkRequest> requests;
  for (int rank = 0; rank < ranks; ++rank) {
    *requests.emplace_back(RequestFor(link, rank)).mutable_name() = name;
  }
  ASSIGN_OR_RETURN(const std::vector<internal::JoinedPeerLink> ends,
                   calls.Join(requests, deadline));
  for (int rank = 0; rank < ranks; ++rank) {
    RETURN_IF_ERROR(CheckRoom(plan_.workers(link.link.workers(rank)),
                              ends[rank].free_bytes()));
  }
  link.version = ends.front().nccl_version();
  return absl::OkStatus();
}

absl::Status PeerLinks::Avoid(Link& link, const absl::Status& failure) const {
  link.uses_nccl = false;
  link.problem = std::string(failure.message());
  if (absl::IsDeadlineExceeded(failure)) {
    link.problem = absl::StrFormat("The check did not finish within %s. %s",
                                   absl::FormatDuration(patience_),
                                   HintsOnHanging(link.across_hosts));
  }
  if (!demanded_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "--transport nccl cannot carry the %s. %s With --transport auto, the "
      "link is avoided.",
      NameOf(link), link.problem));
}

std::string PeerLinks::NameOf(const Link& link) const {
  const bool sums = link.link.cargo() == PeerLink::SUMS;
  return absl::StrCat(CargoOf(link.link), sums ? " of " : " from ",
                      absl::StrJoin(link.link.workers(), sums ? ", " : " to ",
                                    [&](std::string* out, int worker) {
                                      *out += plan_.workers(worker).name();
                                    }));
}

std::vector<LinkStatus> PeerLinks::statuses() const {
  std::vector<LinkStatus> statuses;
  statuses.reserve(links_.size());
  for (const Link& each : links_) {
    const PeerLink& link = each.link;
    const char* otherwise = each.across_hosts ? "grpc" : "shm";
    statuses.push_back(
        {.cargo = CargoOf(link),
         .workers = {link.workers().begin(), link.workers().end()},
         .transport = each.uses_nccl ? "nccl" : otherwise,
         .problem = each.problem});
  }
  return statuses;
}

void PeerLinks::Log() const {
  for (const Link& link : links_) {
    const char* otherwise = link.across_hosts ? "gRPC" : "shared memory";
    const std::string line =
        absl::StrCat("The ", NameOf(link), " go through ",
                     link.uses_nccl ? "NCCL " + link.version : otherwise);
    if (link.problem.empty()) {
      LOG(INFO) << line << ".";
    } else if (link.by_design) {
      LOG(INFO) << line << ", and not NCCL. " << link.problem;
    } else {
      LOG(WARNING) << line << ", and not NCCL. " << link.problem;
    }
  }
}

}  // namespace motley

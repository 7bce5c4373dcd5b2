#include "coordinator/supervisor/peer_links.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "glog/logging.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

using internal::PeerLink;

absl::StatusOr<absl::Duration> SecondsIn(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return absl::Seconds(otherwise);
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds <= 3600) {
    return absl::Seconds(seconds);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is \"%s\". Set it to a number above 0 and up to 3600, or unset it.",
      variable, text));
}

// A worker with several seats runs them on several threads, and NCCL can
// deadlock if calls on two of its links race.
bool MayBeAnEnd(const internal::Plan& plan, int worker) {
  int64_t seats = 0;
  for (const internal::Stage& stage : plan.stages()) {
    seats += std::ranges::count(stage.members(), worker,
                                &internal::StageMember::worker);
  }
  return plan.workers(worker).has_cuda() && seats == 1;
}

// In the order of a step's way through the stages.
std::vector<PeerLink> LinksBetweenCards(const internal::Plan& plan) {
  std::vector<PeerLink> links;
  const auto consider = [&](PeerLink::Cargo cargo, int stage, int member,
                            const std::vector<int>& workers) {
    const auto may = [&](int worker) { return MayBeAnEnd(plan, worker); };
    if (workers.size() < 2 || !std::ranges::all_of(workers, may)) return;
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
      "smaller -c or -ngl makes room.",
      worker.name(), FormatBytes(CardRoom(card)), FormatBytes(needed_bytes)));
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
  ASSIGN_OR_RETURN(peers.step_limit_, SecondsIn("MOTLEY_STEP_SECONDS", 120));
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
    const auto caches = [&](int worker) {
      return plan.workers(worker).cached_experts() > 0;
    };
    if (transport == "auto" &&
        std::ranges::any_of(added.link.workers(), caches)) {
      added.uses_nccl = false;
    }
  }
  if (peers.demanded_ && peers.links_.empty()) {
    return absl::InvalidArgumentError(
        "--transport nccl has nothing to carry: no two cards follow each other "
        "in this plan, or share layers without a CPU. Name two cards in "
        "--devices, or pass --transport auto.");
  }
  return peers;
}

absl::Status PeerLinks::Join(LinkCalls& calls) {
  for (Link& link : links_) {
    if (!link.uses_nccl) continue;
    const absl::Time deadline = absl::Now() + patience_;
    const absl::StatusOr<internal::PeerLinkName> name =
        calls.Name(RequestFor(link, 0), deadline);
    const absl::Status status =
        name.ok() ? JoinEnds(calls, *name, deadline, link) : name.status();
    if (status.ok()) continue;
    RETURN_IF_ERROR(Avoid(link, status));
    // A worker that lacks the library has begun nothing.
    if (!absl::IsNotFound(name.status())) {
      return absl::AbortedError(link.problem);
    }
  }
  return absl::OkStatus();
}

absl::Duration PeerLinks::StepLimit(int worker) const {
  const auto is_its_own = [&](const Link& link) {
    return link.uses_nccl && absl::c_linear_search(link.link.workers(), worker);
  };
  return std::ranges::any_of(links_, is_its_own) ? step_limit_
                                                 : absl::InfiniteDuration();
}

void PeerLinks::NoteStall() {
  if (demanded_) return;
  // One link's stall holds up the others, so the culprit is not known.
  for (Link& link : links_) {
    if (!std::exchange(link.uses_nccl, false)) continue;
    link.problem = absl::StrFormat(
        "A step did not finish within %s. If steps are that slow, raise "
        "MOTLEY_STEP_SECONDS.",
        absl::FormatDuration(step_limit_));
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
    link.problem = absl::StrFormat(
        "The check did not finish within %s. %s",
        absl::FormatDuration(patience_),
        link.across_hosts
            ? "A firewall can hang a link, and so can a wrong interface, which "
              "NCCL_SOCKET_IFNAME corrects."
            : "An IOMMU, PCIe ACS or a virtual machine can hang a link; "
              "NCCL_P2P_DISABLE=1 may help.");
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
  for (const auto& [link, across_hosts, uses_nccl, version, problem] : links_) {
    const char* otherwise = across_hosts ? "grpc" : "shm";
    statuses.push_back(
        {.cargo = CargoOf(link),
         .workers = {link.workers().begin(), link.workers().end()},
         .transport = uses_nccl ? "nccl" : otherwise,
         .problem = problem});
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
    } else {
      LOG(WARNING) << line << ", and not NCCL. " << link.problem;
    }
  }
}

}  // namespace motley

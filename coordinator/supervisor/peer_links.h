#ifndef MOTLEY_COORDINATOR_SUPERVISOR_PEER_LINKS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_PEER_LINKS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "coordinator/supervisor/link_status.h"
#include "motley/internal/plan.pb.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// The calls of worker.proto that make a link, on one epoch's workers. They
// return by the deadline, whatever the workers do.
class LinkCalls {
 public:
  virtual ~LinkCalls() = default;

  virtual absl::StatusOr<internal::PeerLinkName> Name(
      const internal::PeerLinkRequest& request, absl::Time deadline) = 0;

  // Calls all ends at once, and gives up at the first error.
  virtual absl::StatusOr<std::vector<internal::JoinedPeerLink>> Join(
      const std::vector<internal::PeerLinkRequest>& requests,
      absl::Time deadline) = 0;
};

// Where NCCL could join a plan's cards, and which of those links have failed.
// It outlives the workers, so a link that has failed is not tried again. One
// thread at a time may call.
class PeerLinks {
 public:
  // `transport` is "auto", "shm" or "nccl". If the machines' connections are
  // `encrypted`, "auto" keeps NCCL within each machine.
  static absl::StatusOr<PeerLinks> For(const internal::Plan& plan,
                                       absl::string_view transport,
                                       bool encrypted);

  // Has workers that have not loaded yet join and check each link that has not
  // failed. Aborted means that one has failed now, and may have left workers
  // stuck: kill them, and call again with new ones. Other errors are final.
  absl::Status Join(LinkCalls& calls);

  // Whether NCCL may be what ails `worker`, or any worker, and could be done
  // without.
  bool Suspects(std::optional<int> worker) const;
  // For such a worker. A step that is stuck or a failure to load makes the next
  // workers avoid NCCL, and so does the second death: one may be anybody's
  // doing.
  void NoteStall(const absl::Status& failure);
  void NoteFailureToLoad(const absl::Status& failure);
  void NoteDeath(const absl::Status& failure);

  std::vector<LinkStatus> statuses() const;

  // Says what carries each link, once Join() has succeeded.
  void Log() const;

 private:
  struct Link {
    internal::PeerLink link;
    bool across_hosts = false;
    bool uses_nccl = false;
    std::string version;
    std::string problem;
    bool by_design = false;  // The problem is no fault, and merits no warning.
  };

  PeerLinks() = default;

  void RuleOutForLoans(Link& link) const;
  internal::PeerLinkRequest RequestFor(const Link& link, int rank) const;
  absl::Status JoinEnds(LinkCalls& calls, const internal::PeerLinkName& name,
                        absl::Time deadline, Link& link) const;
  // Fails if NCCL was demanded.
  absl::Status Avoid(Link& link, const absl::Status& failure) const;
  void AvoidAll(absl::string_view problem, bool hung = false);
  std::string NameOf(const Link& link) const;

  internal::Plan plan_;
  bool demanded_ = false;
  absl::Duration patience_;  // For one link's check.
  std::vector<Link> links_;
  int deaths_ = 0;
  bool told_of_ports_ = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_PEER_LINKS_H_

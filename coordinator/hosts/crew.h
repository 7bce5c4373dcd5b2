#ifndef MOTLEY_COORDINATOR_HOSTS_CREW_H_
#define MOTLEY_COORDINATOR_HOSTS_CREW_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_stamp.h"
#include "coordinator/hosts/line.h"
#include "coordinator/hosts/relay.h"
#include "coordinator/hosts/tunnel.h"
#include "coordinator/planner/offer.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/links.h"

namespace motley {

// One pipeline's part on an agent's machine: its links, their relay, and its
// workers. The public calls are the orders of hosts.proto; the thread that
// makes them must outlive the crew.
class Crew {
 public:
  // What an agent has while it is joined.
  struct Home {
    Offer offer;
    std::string store;
    std::vector<FileStamp> programs;  // As they were when the agent started.
    Token token;
    NetworkRoute coordinator;
    Endpoint listen;  // Where other agents are to call, if any has to.
    bool tls = false;
    // Tells the coordinator. Any thread may call it.
    std::function<void(const internal::Report&)> report;
  };

  // `home` must outlive the result. It refuses a plan that is unsound, or that
  // takes a device that is not lent.
  static absl::StatusOr<std::unique_ptr<Crew>> Open(
      const Home& home, int64_t id, const internal::OpenOrder& order);

  // Kills the workers, and waits for them.
  ~Crew();

  // Empty unless other agents have to call this one.
  const internal::Peer& peer() const { return peer_; }

  absl::Status Connect(const internal::PeerList& peers);
  absl::StatusOr<internal::Process> Launch(internal::LoadRequest request);
  // The transfer goes on after this has returned.
  absl::Status Supply(const internal::PieceList& list);

 private:
  Crew(const Home& home, int64_t id, internal::OpenOrder order);

  absl::Status Listen();
  absl::StatusOr<std::unique_ptr<Line>> DialPeer(
      const internal::PeerList& peers, int machine, int wire);
  absl::StatusOr<std::unique_ptr<Line>> DialCoordinator(
      internal::LineKey::Kind kind, int index) const;
  void Tell(internal::Report report) const;

  const Home& home_;
  const int64_t id_;
  const internal::OpenOrder order_;
  std::string model_path_;
  internal::Peer peer_;

  // Each uses those before it.
  Links links_;
  std::unique_ptr<Switchboard> switchboard_;
  std::unique_ptr<Port> port_;
  std::map<int, NetworkRoute> routes_;  // To other agents, by machine.
  std::unique_ptr<Relay> relay_;
  std::vector<std::unique_ptr<Tunnel>> tunnels_;
  std::vector<std::unique_ptr<ChildProcess>> workers_;
  std::unique_ptr<Line> share_line_;
  std::jthread transfer_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_CREW_H_

#include "coordinator/hosts/remote_crew.h"

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/hosts/relay.h"
#include "coordinator/hosts/share_transfer.h"
#include "coordinator/hosts/tunnel.h"
#include "glog/logging.h"

namespace motley {
namespace {

using internal::LineKey;

constexpr absl::Duration kProgressInterval = absl::Seconds(10);

class RemoteCrew final : public RemoteWorkers {
 public:
  RemoteCrew(RemoteCrewSetup setup, Switchboard& switchboard)
      : setup_(std::move(setup)), switchboard_(switchboard) {
    for (const auto& [machine, session] : setup_.sessions) {
      deliveries_.try_emplace(machine);
      session->Watch(setup_.id, std::bind_front(&RemoteCrew::Hear, this));
    }
  }
  ~RemoteCrew() override { Close(); }

  absl::Status Open(const Links& links) {
    internal::Order connect;
    internal::PeerList& peers = *connect.mutable_connect();
    for (const auto& [machine, session] : setup_.sessions) {
      internal::Order order;
      *order.mutable_open()->mutable_plan() = setup_.plan;
      *order.mutable_open()->mutable_model() = setup_.model;
      order.mutable_open()->set_machine(machine);
      ASSIGN_OR_RETURN(const internal::Report reply, Ask(machine, order));
      while (peers.peers_size() < machine) peers.add_peers();
      *peers.add_peers() = reply.peer();
    }
    // From the top, so that each machine's callers are already there.
    for (int machine = peers.peers_size() - 1; machine > 0; --machine) {
      if (!setup_.sessions.contains(machine)) continue;
      RETURN_IF_ERROR(Ask(machine, connect).status());
    }
    const auto take = [&](int index, int other) {
      return Take(other, LineKey::WIRE, index);
    };
    ASSIGN_OR_RETURN(
        relay_, Relay::Start(setup_.plan, 0, links, take, setup_.on_failure));
    return absl::OkStatus();
  }

  absl::StatusOr<LaunchedWorker> Launch(internal::LoadRequest& request,
                                        ChildProcess::OnExit on_exit) override {
    const int worker = request.worker();
    const int machine = setup_.plan.workers(worker).machine();
    {
      const absl::MutexLock lock(&mutex_);
      on_exit_[worker] = std::move(on_exit);
    }
    internal::Order order;
    *order.mutable_launch() = request;
    ASSIGN_OR_RETURN(const internal::Report reply, Ask(machine, order));
    request = reply.launched().request();
    // The supervisor goes by these, so they stay its own.
    *request.mutable_plan() = order.launch().plan();
    request.set_worker(worker);

    ASSIGN_OR_RETURN(std::unique_ptr<Line> line,
                     Take(machine, LineKey::CONTROL, worker));
    ASSIGN_OR_RETURN(auto sockets, MakeSocketPair());
    tunnels_.push_back(
        std::make_unique<Tunnel>(std::move(sockets.second), std::move(line)));
    return LaunchedWorker{reply.launched().pid(), std::move(sockets.first)};
  }

  absl::Status Supply(int machine) override {
    Delivery& delivery = deliveries_.at(machine);
    std::call_once(delivery.once, [&] {
      delivery.outcome = WithContext(
          Deliver(machine), absl::StrCat("The model could not be sent to ",
                                         NameOfMachine(setup_.plan, machine)));
    });
    return delivery.outcome;
  }

  void Close() override {
    {
      const absl::MutexLock lock(&mutex_);
      if (std::exchange(closed_, true)) return;
      for (const std::weak_ptr<Line>& transfer : transfers_) {
        if (const std::shared_ptr<Line> line = transfer.lock()) line->Break();
      }
    }
    internal::Order order;
    order.set_crew(setup_.id);
    order.set_close(true);
    for (const auto& [machine, session] : setup_.sessions) {
      session->Forget(setup_.id);
      session->Tell(order);
    }
    relay_.reset();
    tunnels_.clear();
  }

 private:
  struct Delivery {
    std::once_flag once;
    absl::Status outcome;
  };

  absl::StatusOr<internal::Report> Ask(int machine, internal::Order order) {
    order.set_crew(setup_.id);
    return setup_.sessions.at(machine)->Ask(std::move(order));
  }

  absl::StatusOr<std::unique_ptr<Line>> Take(int machine, LineKey::Kind kind,
                                             int index) {
    auto line = switchboard_.Take(KeyOf(setup_.id, kind, index));
    RETURN_IF_ERROR(WithContext(
        line.status(), "Cannot reach " + NameOfMachine(setup_.plan, machine)));
    return line;
  }

  void Hear(const internal::Report& report) {
    if (report.has_error()) return setup_.on_failure(FromError(report.error()));
    const internal::Process& process = report.exited();
    const absl::MutexLock lock(&mutex_);
    if (report.has_exited() && on_exit_.contains(process.worker())) {
      on_exit_[process.worker()](process.pid(), process.how());
    }
  }

  absl::Status Deliver(int machine) {
    ASSIGN_OR_RETURN(const GgufFile file,
                     GgufFile::Open(setup_.plan.model_path()));
    internal::Order order;
    ASSIGN_OR_RETURN(*order.mutable_supply(),
                     PiecesFor(file, setup_.plan, machine));
    RETURN_IF_ERROR(Ask(machine, order).status());
    ASSIGN_OR_RETURN(const std::shared_ptr<Line> line,
                     Take(machine, LineKey::SHARE, machine));
    {
      const absl::MutexLock lock(&mutex_);
      if (closed_) return absl::CancelledError("The workers were stopped.");
      transfers_.push_back(line);
    }

    const std::string host = NameOfMachine(setup_.plan, machine);
    const std::string total = FormatBytes(BytesIn(order.supply()));
    absl::Time told = absl::Now();
    const auto tell = [&](int64_t done_bytes) {
      if (absl::Now() - told < kProgressInterval) return;
      told = absl::Now();
      LOG(INFO) << "So far, " << host << " has " << FormatBytes(done_bytes)
                << " of its share of " << total << ".";
    };
    ASSIGN_OR_RETURN(const int64_t sent_bytes,
                     SendShare(order.supply(), file.parts(), *line, tell));
    LOG(INFO) << "Sent " << FormatBytes(sent_bytes) << " to " << host
              << ", whose share is " << total << ".";
    return absl::OkStatus();
  }

  const RemoteCrewSetup setup_;
  Switchboard& switchboard_;
  std::map<int, Delivery> deliveries_;  // By machine.
  std::unique_ptr<Relay> relay_;
  std::vector<std::unique_ptr<Tunnel>> tunnels_;

  absl::Mutex mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<int, ChildProcess::OnExit> on_exit_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<Line>> transfers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<RemoteWorkers>> OpenRemoteCrew(
    RemoteCrewSetup setup, const Links& links, Switchboard& switchboard) {
  auto crew = std::make_unique<RemoteCrew>(std::move(setup), switchboard);
  RETURN_IF_ERROR(crew->Open(links));
  return crew;
}

}  // namespace motley

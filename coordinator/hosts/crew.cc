#include "coordinator/hosts/crew.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "coordinator/hosts/share_transfer.h"
#include "coordinator/supervisor/launch.h"
#include "coordinator/supervisor/worker_programs.h"
#include "glog/logging.h"

namespace motley {
namespace {

using internal::LineKey;

bool IsLent(const internal::WorkerPlan& worker, const Offer& offer) {
  if (!worker.has_cuda()) return offer.Lends("cpu");
  return std::ranges::any_of(offer.cards.cards(), [&](const auto& card) {
    return card.uuid() == worker.cuda().card().uuid() &&
           offer.Lends(NameOfCard(card));
  });
}

absl::Status CheckPlan(const internal::Plan& plan, int machine,
                       const Offer& offer) {
  const auto is_worker = [&](const internal::StageMember& member) {
    return member.worker() >= 0 && member.worker() < plan.workers_size();
  };
  const auto is_sound = [&](const internal::Stage& stage) {
    return !stage.members().empty() &&
           std::ranges::all_of(stage.members(), is_worker);
  };
  if (machine < 1 || plan.stages().empty() ||
      !std::ranges::all_of(plan.stages(), is_sound)) {
    return absl::InvalidArgumentError("The plan arrived garbled.");
  }
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.machine() != machine || IsLent(worker, offer)) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "The plan needs %s, which the --devices of its `motley worker` leave "
        "out. Start the server again.",
        worker.name()));
  }
  return absl::OkStatus();
}

// A new program need not speak the protocol that the agent has vouched for.
absl::Status CheckProgram(const internal::WorkerPlan& worker,
                          absl::Span<const FileStamp> programs) {
  const std::string path = WorkerInvocation(worker).path;
  for (const FileStamp& program : programs) {
    if (program.path() != path || program.IsCurrent()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(path,
                     " has changed since `motley worker` started. Start both "
                     "that and the server again."));
  }
  return absl::OkStatus();
}

}  // namespace

Crew::Crew(const Home& home, int64_t id, internal::OpenOrder order)
    : home_(home),
      id_(id),
      order_(std::move(order)),
      switchboard_(Switchboard::Create(home.token)) {}

Crew::~Crew() {
  links_.Abort();
  for (const std::unique_ptr<ChildProcess>& worker : workers_) worker->Kill();
  if (share_line_ != nullptr) share_line_->Break();
}

absl::StatusOr<std::unique_ptr<Crew>> Crew::Open(
    const Home& home, int64_t id, const internal::OpenOrder& order) {
  RETURN_IF_ERROR(CheckPlan(order.plan(), order.machine(), home.offer));
  std::unique_ptr<Crew> crew(new Crew(home, id, order));
  ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                   SharePaths(home.store, order.model()));
  crew->model_path_ = paths.front();
  ASSIGN_OR_RETURN(crew->links_, Links::Create(order.plan()));
  const auto is_called = [&](const Wire& wire) {
    return std::min(wire.from, wire.to) == order.machine();
  };
  if (std::ranges::any_of(WiresOf(order.plan()), is_called)) {
    RETURN_IF_ERROR(crew->Listen());
  }
  return crew;
}

absl::Status Crew::Listen() {
  std::optional<Identity> identity;
  if (home_.tls) {
    ASSIGN_OR_RETURN(identity, MakeUpIdentity());
    peer_.set_certificate(identity->certificate);
  }
  ASSIGN_OR_RETURN(port_, Port::Open(home_.listen, "--listen", identity,
                                     {switchboard_->service()}));
  const Endpoint& bound = port_->endpoint();
  const bool any_address = bound.Local().host != bound.host;
  peer_.set_host(any_address ? home_.coordinator.own_host : bound.host);
  peer_.set_port(bound.port);
  LOG(INFO) << "Listening for other workers on " << bound.ToString() << ".";
  return absl::OkStatus();
}

absl::Status Crew::Connect(const internal::PeerList& peers) {
  const auto connect = [&](int wire, int other) {
    if (other == 0) return DialCoordinator(LineKey::WIRE, wire);
    if (other < order_.machine()) return DialPeer(peers, other, wire);
    return switchboard_->Take(KeyOf(id_, LineKey::WIRE, wire));
  };
  const auto on_failure = [this](const absl::Status& failure) {
    internal::Report report;
    *report.mutable_error() = ToError(failure);
    Tell(report);
  };
  ASSIGN_OR_RETURN(relay_, Relay::Start(order_.plan(), order_.machine(), links_,
                                        connect, on_failure));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Line>> Crew::DialPeer(
    const internal::PeerList& peers, int machine, int wire) {
  if (machine < 0 || machine >= peers.peers_size()) {
    return absl::InvalidArgumentError("The list of hosts arrived garbled.");
  }
  const internal::Peer& peer = peers.peers(machine);
  const Endpoint endpoint = {peer.host(), peer.port()};
  const auto dial = [&]() -> absl::StatusOr<std::unique_ptr<Line>> {
    if (!routes_.contains(machine)) {
      std::optional<std::string> authority;
      if (home_.tls) authority = peer.certificate();
      ASSIGN_OR_RETURN(routes_[machine],
                       RouteTo(endpoint, authority, kMadeUpName));
    }
    return Dial(routes_[machine], home_.token, KeyOf(id_, LineKey::WIRE, wire));
  };
  absl::StatusOr<std::unique_ptr<Line>> line = dial();
  if (line.ok()) return line;
  return absl::UnavailableError(absl::StrFormat(
      "Cannot reach %s at %s (%s). Give its `motley worker` a --listen address "
      "that this machine can reach, and open that port.",
      NameOfMachine(order_.plan(), machine), endpoint.ToString(),
      line.status().message()));
}

absl::StatusOr<std::unique_ptr<Line>> Crew::DialCoordinator(LineKey::Kind kind,
                                                            int index) const {
  return Dial(home_.coordinator, home_.token, KeyOf(id_, kind, index));
}

absl::StatusOr<internal::Process> Crew::Launch(internal::LoadRequest request) {
  const int index = request.worker();
  const internal::Plan& plan = order_.plan();
  if (index < 0 || index >= plan.workers_size() ||
      plan.workers(index).machine() != order_.machine()) {
    return absl::InvalidArgumentError("The worker is not of this machine.");
  }
  RETURN_IF_ERROR(CheckProgram(plan.workers(index), home_.programs));
  *request.mutable_plan() = plan;  // The one that was checked.
  const auto on_exit = [this, index](pid_t pid, const std::string& how) {
    internal::Report report;
    report.mutable_exited()->set_worker(index);
    report.mutable_exited()->set_pid(pid);
    report.mutable_exited()->set_how(how);
    Tell(report);
  };
  ASSIGN_OR_RETURN(const FileDescriptor checkpoints,
                   CreateCheckpointMemory(plan.workers(index)));
  // The variable overrides whatever path the coordinator names.
  ASSIGN_OR_RETURN(LaunchedWorker worker,
                   LaunchWorker(links_, checkpoints, request, on_exit,
                                {"MOTLEY_WORKER_MODEL=" + model_path_}));
  workers_.push_back(std::move(worker.process));
  ASSIGN_OR_RETURN(std::unique_ptr<Line> line,
                   DialCoordinator(LineKey::CONTROL, index));
  tunnels_.push_back(
      std::make_unique<Tunnel>(std::move(worker.control), std::move(line)));
  const internal::WorkerPlan& own = plan.workers(index);
  LOG(INFO) << absl::StreamFormat("Started worker %d: %s, layers %d-%d.", index,
                                  own.name(), own.layers().begin(),
                                  own.layers().end() - 1);

  internal::Process process;
  process.set_pid(worker.pid);
  request.clear_plan();
  *process.mutable_request() = std::move(request);
  return process;
}

absl::Status Crew::Supply(const internal::PieceList& list) {
  if (share_line_ != nullptr) {
    return absl::FailedPreconditionError("A crew gets its share only once.");
  }
  ASSIGN_OR_RETURN(share_line_,
                   DialCoordinator(LineKey::SHARE, order_.machine()));
  transfer_ = std::jthread([this, list](const std::stop_token& stop) {
    const absl::StatusOr<int64_t> received = ReceiveShare(
        list, ShareCopy::Open(home_.store, order_.model(), list, stop),
        *share_line_);
    if (received.ok()) {
      LOG(INFO) << "Received " << FormatBytes(*received) << " of a share of "
                << FormatBytes(BytesIn(list)) << ", kept in " << model_path_;
    } else {
      LOG(ERROR) << "The share is not whole: " << received.status().message();
    }
  });
  return absl::OkStatus();
}

void Crew::Tell(internal::Report report) const {
  report.set_crew(id_);
  home_.report(report);
}

}  // namespace motley

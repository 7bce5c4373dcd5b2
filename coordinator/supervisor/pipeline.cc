#include "coordinator/supervisor/pipeline.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "coordinator/supervisor/launch.h"
#include "coordinator/supervisor/link_calls.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel_posix.h"
#include "motley/internal/worker.grpc.pb.h"
#include "transport/shared_ring.h"

namespace motley {
namespace {

using Duty = Watchdog::Duty;
using Symptom = Fault::Symptom;

absl::Status WorkerLost(const std::string& name, pid_t pid,
                        absl::string_view how) {
  return absl::UnavailableError(
      absl::StrFormat("%s, process %d, %s.", name, pid, how));
}

}  // namespace

struct Pipeline::Worker {
  int index() const { return request.worker(); }

  internal::LoadRequest request;
  std::string name;
  std::unique_ptr<internal::Worker::Stub> stub;
  LaunchedWorker launched;
  std::jthread pulse;
  std::jthread loader;
};

Pipeline::Pipeline(Setup& setup, uint32_t epoch)
    : setup_(setup),
      plan_(setup.plan),
      epoch_(epoch),
      reports_(plan_, setup.machine_bytes),
      answered_(plan_.workers_size()),
      watchdog_(plan_, setup.patience) {}

Pipeline::~Pipeline() {
  Stop();
  for (const auto& worker : workers_) {
    if (worker->launched.process != nullptr) worker->launched.process->Kill();
  }
  if (remote_ != nullptr) remote_->Close();
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Start(Setup& setup,
                                                          uint32_t epoch) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(setup, epoch));
  RETURN_IF_ERROR(pipeline->StartWorkers());
  pipeline->watcher_ = std::jthread(&Pipeline::Watch, pipeline.get());
  return pipeline;
}

absl::Status Pipeline::StartWorkers() {
  ASSIGN_OR_RETURN(links_, Links::Create(plan_));
  for (const FileDescriptor& ring : links_.steps()) {
    ASSIGN_OR_RETURN(steps_.emplace_back(), OpenSharedRing(ring.get()));
  }
  ASSIGN_OR_RETURN(results_, OpenSharedRing(links_.results()));
  if (std::ranges::any_of(plan_.workers(), &internal::WorkerPlan::machine)) {
    const auto on_failure = [this](const absl::Status& reason) {
      Fail({reason, Symptom::kNetwork});
    };
    ASSIGN_OR_RETURN(remote_, setup_.machines->Open(plan_, links_, on_failure));
  }
  for (int index = 0; index < plan_.workers_size(); ++index) {
    RETURN_IF_ERROR(StartWorker(index));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::StartWorker(int index) {
  auto worker = std::make_unique<Worker>();
  worker->name = NameOfWorker(plan_, index);
  internal::LoadRequest& request = worker->request;
  request.set_version(MOTLEY_VERSION);
  *request.mutable_plan() = plan_;
  request.set_worker(index);
  request.set_epoch(epoch_);
  request.set_traces(setup_.trace.has_value());
  const auto on_exit = [this, index, name = worker->name](
                           pid_t pid, const std::string& how) {
    Fail({WorkerLost(name, pid, how), Symptom::kDied, index});
  };
  ASSIGN_OR_RETURN(
      worker->launched,
      plan_.workers(index).machine() == 0
          ? LaunchWorker(links_, setup_.checkpoints[index], request, on_exit)
          : remote_->Launch(request, on_exit));

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // For an image's vectors.
  worker->stub =
      internal::Worker::NewStub(grpc::CreateCustomInsecureChannelFromFd(
          "worker", worker->launched.control.Release(), arguments));
  worker->pulse = std::jthread(&Pipeline::TakePulses, this, std::ref(*worker));
  const absl::MutexLock lock(&mutex_);
  reports_.NoteStarted(index, worker->launched.pid);
  workers_.push_back(std::move(worker));
  return absl::OkStatus();
}

absl::Status Pipeline::JoinPeers(PeerLinks& links) {
  std::vector<internal::Worker::Stub*> stubs;
  stubs.reserve(workers_.size());
  for (const auto& worker : workers_) stubs.push_back(worker->stub.get());
  RETURN_IF_ERROR(links.Join(
      *MakeLinkCalls(std::move(stubs), [this] { return fault().reason; })));
  const absl::MutexLock lock(&mutex_);
  reports_.NoteLinks(links.statuses());
  return absl::OkStatus();
}

absl::Status Pipeline::Load() {
  RETURN_IF_ERROR(fault().reason);
  const auto done = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !fault_.reason.ok() || loaded_workers_ == std::ssize(workers_);
  };
  for (const auto& worker : workers_) {
    worker->loader =
        std::jthread(&Pipeline::LoadWorker, this, std::ref(*worker));
  }
  const absl::MutexLock lock(&mutex_, absl::Condition(&done));
  return fault_.reason;
}

void Pipeline::LoadWorker(Worker& worker) {
  if (const int machine = plan_.workers(worker.index()).machine()) {
    SetDuty(worker, Duty::kAwaitingShare);
    if (const absl::Status sent = remote_->Supply(machine); !sent.ok()) {
      return Fail({sent, absl::IsUnavailable(sent) ? Symptom::kNetwork
                                                   : Symptom::kOther});
    }
  }
  internal::LoadResponse response;
  if (plan_.has_encoder() && plan_.encoder().worker() == worker.index()) {
    SetDuty(worker, Duty::kLoadingEncoder);
    const absl::Status status = Call([&](grpc::ClientContext* context) {
      return worker.stub->LoadEncoder(context, worker.request, &response);
    });
    if (!status.ok()) return FailCall(worker, "load the encoder", status);
  }
  SetDuty(worker, Duty::kLoading);
  const absl::Status status = Call([&](grpc::ClientContext* context) {
    return worker.stub->Load(context, worker.request, &response);
  });
  if (!status.ok()) return FailCall(worker, "load", status);
  SetDuty(worker, Duty::kNone);
  const absl::MutexLock lock(&mutex_);
  reports_.NoteLoaded(worker.index(), response);
  ++loaded_workers_;
}

absl::StatusOr<internal::EncodeImageResponse> Pipeline::EncodeImage(
    const internal::EncodeImageRequest& request) {
  const Worker& worker = *workers_[plan_.encoder().worker()];
  internal::EncodeImageResponse response;
  SetDuty(worker, Duty::kEncoding);
  const absl::Status status = Call([&](grpc::ClientContext* context) {
    return worker.stub->EncodeImage(context, request, &response);
  });
  if (!status.ok()) FailCall(worker, "encode an image", status);
  SetDuty(worker, Duty::kNone);
  RETURN_IF_ERROR(fault().reason);
  return response;
}

absl::Status Pipeline::Call(
    absl::FunctionRef<grpc::Status(grpc::ClientContext*)> call) {
  grpc::ClientContext context;
  {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(fault_.reason);
    calls_.push_back(&context);
  }
  const grpc::Status status = call(&context);
  const absl::MutexLock lock(&mutex_);
  std::erase(calls_, &context);
  return FromGrpc(status);
}

void Pipeline::SetDuty(const Worker& worker, Duty duty) {
  const absl::MutexLock lock(&watchdog_mutex_);
  watchdog_.SetDuty(worker.index(), duty);
}

void Pipeline::FailCall(const Worker& worker, absl::string_view action,
                        const absl::Status& status) {
  // If the worker has died, its watcher is about to say how.
  const bool lost = absl::IsUnavailable(status);
  if (lost) AwaitFailure(absl::Seconds(1));
  Fail({WithContext(status, absl::StrCat(worker.name, " could not ", action)),
        lost ? Symptom::kDied : Symptom::kRefused, worker.index()});
}

void Pipeline::TakePulses(Worker& worker) {
  const bool is_remote = plan_.workers(worker.index()).machine() != 0;
  // The quickest round trip tells best how another machine's clock differs.
  absl::Duration quickest = absl::InfiniteDuration();
  absl::Duration clock_lag;
  for (int64_t pulse = 0;;) {
    const auto is_due = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return !fault_.reason.ok() || pulse < pulse_;
    };
    {
      const absl::MutexLock lock(&mutex_, absl::Condition(&is_due));
      if (!fault_.reason.ok()) return;
      pulse = pulse_;
    }
    internal::Statistics report;
    const absl::Time asked = absl::Now();
    const absl::Status status = Call([&](grpc::ClientContext* context) {
      return worker.stub->GetStatistics(context, {}, &report);
    });
    if (!status.ok()) continue;
    const absl::Time now = absl::Now();
    if (is_remote && now - asked < quickest) {
      quickest = now - asked;
      clock_lag =
          now - quickest / 2 - absl::FromUnixNanos(report.now_nanoseconds());
    }
    {
      const absl::MutexLock lock(&watchdog_mutex_);
      watchdog_.NotePulse(worker.index(), report);
    }
    if (setup_.trace) setup_.trace->AddSlices(worker.name, report, clock_lag);
    const absl::MutexLock lock(&mutex_);
    reports_.NotePulse(worker.index(), report, now);
    answered_[worker.index()] = pulse;
  }
}

void Pipeline::Watch() {
  std::optional<Watchdog::Hang> hang;
  while (!hang) {
    if (AwaitFailure(setup_.patience.tick())) return;
    const absl::MutexLock lock(&mutex_);
    const absl::MutexLock watchdog_lock(&watchdog_mutex_);
    ++pulse_;
    for (const auto& worker : workers_) {
      const auto& process = worker->launched.process;
      if (answered_[worker->index()] == 0 && process && process->IsBusy()) {
        watchdog_.NoteStarting(worker->index());
      }
    }
    hang = watchdog_.Tick();
  }
  const Worker* worker = hang->worker ? workers_[*hang->worker].get() : nullptr;
  Fail({worker != nullptr
            ? WorkerLost(worker->name, worker->launched.pid, hang->how)
            : absl::UnavailableError("The workers " + hang->how + "."),
        hang->symptom, hang->worker});
}

void Pipeline::Send(const Step& step) {
  {
    const absl::MutexLock lock(&watchdog_mutex_);
    watchdog_.NoteSent();
  }
  for (const std::unique_ptr<Channel>& ring : steps_) {
    const absl::Status status = motley::Send(*ring, step, absl::InfinitePast());
    if (!status.ok()) Fail({WithContext(status, "A step could not be sent")});
  }
}

absl::StatusOr<StepResult> Pipeline::Receive() {
  const absl::StatusOr<Bytes> message =
      results_->Receive(absl::InfiniteFuture());
  absl::StatusOr<StepResult> result =
      message.ok() ? ParseStepResult(*message) : message.status();
  if (!result.ok()) {
    Fail({result.status()});
    return fault().reason;
  }
  const absl::MutexLock lock(&watchdog_mutex_);
  watchdog_.NoteResult();
  return result;
}

void Pipeline::Stop() {
  Fail({absl::CancelledError("The workers were stopped."), Symptom::kNone});
}

void Pipeline::Fail(Fault fault) {
  const absl::MutexLock lock(&mutex_);
  if (!fault_.reason.ok()) return;
  fault_ = std::move(fault);
  if (fault_.worker) {
    const absl::MutexLock watchdog_lock(&watchdog_mutex_);
    const Duty duty = watchdog_.duty(*fault_.worker);
    fault_.in_encoder =
        duty == Duty::kLoadingEncoder || duty == Duty::kEncoding ||
        plan_.workers(*fault_.worker).part() == internal::WorkerPlan::IMAGES;
  }
  failed_.Notify();
  links_.Abort();
  for (grpc::ClientContext* call : calls_) call->TryCancel();
  if (results_ != nullptr) results_->Cancel();
}

Fault Pipeline::fault() const {
  const absl::MutexLock lock(&mutex_);
  return fault_;
}

void Pipeline::Refresh() {
  const absl::MutexLock lock(&mutex_);
  const int64_t pulse = ++pulse_;
  const auto done = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !fault_.reason.ok() || std::ranges::min(answered_) >= pulse;
  };
  mutex_.AwaitWithTimeout(absl::Condition(&done), absl::Seconds(1));
}

Reports Pipeline::reports() const {
  const absl::MutexLock lock(&mutex_);
  return reports_;
}

}  // namespace motley

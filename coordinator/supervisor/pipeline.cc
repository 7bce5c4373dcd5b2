#include "coordinator/supervisor/pipeline.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/worker_programs.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel_posix.h"
#include "motley/internal/worker.grpc.pb.h"
#include "transport/shared_ring.h"

namespace motley {
namespace {

constexpr absl::Duration kPulseInterval = absl::Seconds(1);
// Counting missed pulses, not seconds, forgives a machine that was suspended.
constexpr int kMaxMissedPulses = 10;

absl::Status WorkerLost(const std::string& name, pid_t pid,
                        absl::string_view how) {
  return absl::UnavailableError(
      absl::StrFormat("%s, process %d, %s.", name, pid, how));
}

}  // namespace

struct Pipeline::Worker {
  internal::LoadRequest request;
  std::string name;
  WorkerStatus status;
  std::unique_ptr<internal::Worker::Stub> stub;
  std::unique_ptr<ChildProcess> process;
  std::jthread pulse;
  std::jthread loader;
};

Pipeline::Pipeline(internal::Plan plan, uint32_t epoch)
    : plan_(std::move(plan)), epoch_(epoch) {}

Pipeline::~Pipeline() {
  Fail(absl::CancelledError("The workers were stopped."));
  for (const auto& worker : workers_) worker->process->Kill();
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Start(
    const internal::Plan& plan, uint32_t epoch) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(plan, epoch));
  RETURN_IF_ERROR(pipeline->StartWorkers());
  return pipeline;
}

absl::Status Pipeline::StartWorkers() {
  ASSIGN_OR_RETURN(links_, Links::Create(plan_));
  for (const FileDescriptor& ring : links_.steps()) {
    ASSIGN_OR_RETURN(steps_.emplace_back(), OpenSharedRing(ring.get()));
  }
  ASSIGN_OR_RETURN(results_, OpenSharedRing(links_.results()));
  for (int index = 0; index < plan_.workers_size(); ++index) {
    RETURN_IF_ERROR(StartWorker(index));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::StartWorker(int index) {
  auto worker = std::make_unique<Worker>();
  const internal::WorkerPlan& own = plan_.workers(index);
  const internal::Budget& budget = own.budget();
  const internal::Range& layers = own.layers();
  worker->name = absl::StrFormat("Worker %d (%s, layers %d-%d)", index,
                                 own.name(), layers.begin(), layers.end() - 1);

  // Control runs over a pair of sockets, which no other process can reach.
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                 sockets) != 0) {
    return SystemError("cannot connect to a worker");
  }
  FileDescriptor ours(sockets[0]);
  const FileDescriptor theirs(sockets[1]);
  ASSIGN_OR_RETURN(
      const FileDescriptor checkpoints,
      CreateSharedMemory("motley-checkpoints", budget.checkpoint_bytes()));
  internal::LoadRequest& request = worker->request;
  request.set_version(MOTLEY_VERSION);
  *request.mutable_plan() = plan_;
  request.set_worker(index);
  request.set_epoch(epoch_);
  std::vector<int> descriptors = {theirs.get()};
  links_.HandTo(request, checkpoints.get(), descriptors);

  Invocation invocation = WorkerInvocation(own);
  invocation.arguments = {absl::StrCat(getpid()),
                          absl::StrCat(ChildProcess::kFirstDescriptor)};
  ASSIGN_OR_RETURN(worker->process,
                   ChildProcess::Start(std::move(invocation), descriptors,
                                       [this, name = worker->name](
                                           pid_t pid, const std::string& how) {
                                         Fail(WorkerLost(name, pid, how));
                                       }));

  worker->stub = internal::Worker::NewStub(
      grpc::CreateInsecureChannelFromFd("worker", ours.Release()));
  worker->status = {
      .device = own.name(),
      .card = own.cuda().card().name(),
      .card_uuid = own.cuda().card().uuid(),
      .pid = worker->process->pid(),
      .threads = own.cpu().threads(),
      .part =
          absl::AsciiStrToLower(internal::WorkerPlan::Part_Name(own.part())),
      .first_layer = layers.begin(),
      .layer_count = layers.end() - layers.begin(),
      .weight_bytes = budget.weight_bytes(),
      // Checkpoints are never on a card.
      .cache_bytes = budget.cache_bytes() +
                     (own.has_cpu() ? budget.checkpoint_bytes() : 0),
      .scratch_bytes = budget.scratch_bytes()};
  worker->pulse = std::jthread(&Pipeline::TakePulse, this, std::ref(*worker));
  workers_.push_back(std::move(worker));
  return absl::OkStatus();
}

absl::Status Pipeline::Load() {
  const auto done = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !failure_.ok() || loaded_workers_ == std::ssize(workers_);
  };
  for (const auto& worker : workers_) {
    worker->loader =
        std::jthread(&Pipeline::LoadWorker, this, std::ref(*worker));
  }
  const absl::MutexLock lock(&mutex_, absl::Condition(&done));
  return failure_;
}

void Pipeline::LoadWorker(Worker& worker) {
  grpc::ClientContext context;
  internal::LoadResponse response;
  const grpc::Status status =
      worker.stub->Load(&context, worker.request, &response);
  if (status.ok()) {
    const absl::MutexLock lock(&mutex_);
    worker.status.kernels = response.kernels();
    ++loaded_workers_;
    return;
  }
  // If the worker has died, its watcher is about to say how.
  if (status.error_code() == grpc::UNAVAILABLE) {
    failed_.WaitForNotificationWithTimeout(kPulseInterval);
  }
  Fail(
      {static_cast<absl::StatusCode>(status.error_code()),
       absl::StrCat(worker.name, " could not load: ", status.error_message())});
}

void Pipeline::TakePulse(Worker& worker) {
  absl::Time reported = absl::Now();
  absl::Duration busy;
  int missed = 0;
  for (absl::Time due = reported + kPulseInterval;
       !failed_.WaitForNotificationWithDeadline(due);) {
    due = absl::Now() + kPulseInterval;
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(due));
    internal::Statistics totals;
    if (!worker.stub->GetStatistics(&context, {}, &totals).ok()) {
      if (++missed < kMaxMissedPulses) continue;
      Fail(WorkerLost(worker.name, worker.process->pid(), "stopped answering"));
      return;
    }
    missed = 0;
    const absl::Time now = absl::Now();
    const absl::Duration total = absl::Nanoseconds(totals.busy_nanoseconds());
    const absl::MutexLock lock(&mutex_);
    worker.status.steps = totals.steps();
    worker.status.rows = totals.rows();
    worker.status.busy_fraction =
        std::clamp(absl::FDivDuration(total - busy, now - reported), 0.0, 1.0);
    busy = total;
    reported = now;
  }
}

void Pipeline::Send(const Step& step) {
  for (const std::unique_ptr<Channel>& ring : steps_) {
    const absl::Status status = motley::Send(*ring, step, absl::InfinitePast());
    if (!status.ok()) Fail(WithContext(status, "A step could not be sent"));
  }
}

absl::StatusOr<StepResult> Pipeline::Receive() {
  const absl::StatusOr<Bytes> message =
      results_->Receive(absl::InfiniteFuture());
  absl::StatusOr<StepResult> result =
      message.ok() ? ParseStepResult(*message) : message.status();
  if (result.ok()) return result;
  Fail(result.status());
  const absl::MutexLock lock(&mutex_);
  return failure_;
}

void Pipeline::Fail(const absl::Status& reason) {
  const absl::MutexLock lock(&mutex_);
  if (!failure_.ok()) return;
  failure_ = reason;
  failed_.Notify();
  links_.Abort();
  if (results_ != nullptr) results_->Cancel();
}

std::vector<WorkerStatus> Pipeline::workers() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<WorkerStatus> statuses;
  statuses.reserve(workers_.size());
  for (const auto& worker : workers_) statuses.push_back(worker->status);
  return statuses;
}

}  // namespace motley

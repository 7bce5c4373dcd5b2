#include "coordinator/supervisor/pipeline.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/supervisor/launch.h"
#include "coordinator/supervisor/link_calls.h"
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

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

std::string NameOf(int index, const internal::WorkerPlan& worker) {
  const internal::Range& layers = worker.layers();
  return absl::StrFormat(
      "Worker %d (%s, %s)", index, worker.name(),
      worker.part() == internal::WorkerPlan::IMAGES
          ? "images"
          : absl::StrFormat("layers %d-%d", layers.begin(), layers.end() - 1));
}

}  // namespace

struct Pipeline::Worker {
  internal::LoadRequest request;
  std::string name;
  WorkerStatus status;
  absl::Duration step_limit = absl::InfiniteDuration();
  absl::Duration image_piece_limit = absl::InfiniteDuration();
  // Meanwhile its pulses queue behind the share, for long on a slow network.
  std::atomic<bool> awaits_share = false;
  std::unique_ptr<internal::Worker::Stub> stub;
  LaunchedWorker launched;
  std::jthread pulse;
  std::jthread loader;
};

Pipeline::Pipeline(internal::Plan plan, uint32_t epoch)
    : plan_(std::move(plan)), epoch_(epoch) {}

Pipeline::~Pipeline() {
  Fail(absl::CancelledError("The workers were stopped."));
  for (const auto& worker : workers_) {
    if (worker->launched.process != nullptr) worker->launched.process->Kill();
  }
  if (remote_ != nullptr) remote_->Close();
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Start(
    const internal::Plan& plan, uint32_t epoch, OtherMachines* machines) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(plan, epoch));
  RETURN_IF_ERROR(pipeline->StartWorkers(machines));
  return pipeline;
}

absl::Status Pipeline::StartWorkers(OtherMachines* machines) {
  ASSIGN_OR_RETURN(links_, Links::Create(plan_));
  for (const FileDescriptor& ring : links_.steps()) {
    ASSIGN_OR_RETURN(steps_.emplace_back(), OpenSharedRing(ring.get()));
  }
  ASSIGN_OR_RETURN(results_, OpenSharedRing(links_.results()));
  if (std::ranges::any_of(plan_.workers(), &internal::WorkerPlan::machine)) {
    const auto on_failure = [this](const absl::Status& reason) {
      FailThrough({.network = true}, reason);
    };
    ASSIGN_OR_RETURN(remote_, machines->Open(plan_, links_, on_failure));
  }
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
  worker->name = NameOf(index, own);
  worker->awaits_share = own.machine() != 0;

  internal::LoadRequest& request = worker->request;
  request.set_version(MOTLEY_VERSION);
  *request.mutable_plan() = plan_;
  request.set_worker(index);
  request.set_epoch(epoch_);
  const auto on_exit = [this, index, name = worker->name](
                           pid_t pid, const std::string& how) {
    FailThrough({.worker = index}, WorkerLost(name, pid, how));
  };
  ASSIGN_OR_RETURN(worker->launched,
                   own.machine() == 0 ? LaunchWorker(links_, request, on_exit)
                                      : remote_->Launch(request, on_exit));

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // For an image's vectors.
  worker->stub =
      internal::Worker::NewStub(grpc::CreateCustomInsecureChannelFromFd(
          "worker", worker->launched.control.Release(), arguments));
  worker->status = {
      .device = own.name(),
      .host = own.host(),
      .card = own.cuda().card().name(),
      .card_uuid = own.cuda().card().uuid(),
      .pid = worker->launched.pid,
      .threads = own.cpu().threads(),
      .part =
          absl::AsciiStrToLower(internal::WorkerPlan::Part_Name(own.part())),
      .first_layer = layers.begin(),
      .layer_count = layers.end() - layers.begin(),
      .weight_bytes = budget.weight_bytes(),
      // Checkpoints are never on a card.
      .cache_bytes = budget.cache_bytes() +
                     (own.has_cpu() ? budget.checkpoint_bytes() : 0),
      .scratch_bytes = budget.scratch_bytes(),
      .cached_experts = own.cached_experts()};
  worker->pulse = std::jthread(&Pipeline::TakePulse, this, std::ref(*worker));
  workers_.push_back(std::move(worker));
  return absl::OkStatus();
}

absl::Status Pipeline::JoinPeers(PeerLinks& links) {
  std::vector<internal::Worker::Stub*> stubs;
  stubs.reserve(workers_.size());
  for (const auto& worker : workers_) stubs.push_back(worker->stub.get());
  const auto failure = [this] {
    const absl::MutexLock lock(&mutex_);
    return failure_;
  };
  const absl::Status joined =
      links.Join(*MakeLinkCalls(std::move(stubs), failure));
  const absl::MutexLock lock(&mutex_);
  if (!joined.ok()) return culprit_.network ? failure_ : joined;
  for (const auto& worker : workers_) {
    worker->step_limit = links.StepLimit(worker->request.worker());
    worker->image_piece_limit = links.ImagePieceLimit();
  }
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
  if (const int machine = plan_.workers(worker.request.worker()).machine()) {
    const absl::Status supplied = remote_->Supply(machine);
    if (!supplied.ok()) {
      return FailThrough({.network = absl::IsUnavailable(supplied)}, supplied);
    }
    worker.awaits_share = false;
  }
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
  FailCall(worker, "load", FromGrpc(status));
}

absl::StatusOr<internal::EncodeImageResponse> Pipeline::EncodeImage(
    const internal::EncodeImageRequest& request) {
  const Worker& worker = *workers_[plan_.encoder().worker()];
  grpc::ClientContext context;
  context.set_deadline(
      absl::ToChronoTime(absl::Now() + worker.image_piece_limit));
  {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(failure_);
    encoding_ = &context;
  }
  internal::EncodeImageResponse response;
  const grpc::Status status =
      worker.stub->EncodeImage(&context, request, &response);
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    Fail(WorkerLost(
        worker.name, worker.launched.pid,
        absl::StrFormat("did not finish a piece of an image within %s "
                        "(MOTLEY_STEP_SECONDS)",
                        absl::FormatDuration(worker.image_piece_limit))));
  } else if (!status.ok()) {
    FailCall(worker, "encode an image", FromGrpc(status));
  }
  const absl::MutexLock lock(&mutex_);
  encoding_ = nullptr;
  RETURN_IF_ERROR(failure_);
  return response;
}

void Pipeline::FailCall(const Worker& worker, absl::string_view action,
                        const absl::Status& status) {
  // If the worker has died, its watcher is about to say how.
  if (absl::IsUnavailable(status)) {
    failed_.WaitForNotificationWithTimeout(kPulseInterval);
  }
  FailThrough(
      {.worker = worker.request.worker()},
      WithContext(status, absl::StrCat(worker.name, " could not ", action)));
}

void Pipeline::TakePulse(Worker& worker) {
  absl::Time reported = absl::Now();
  absl::Duration busy;
  absl::Duration encoding;
  int missed = 0;
  absl::Duration stalled;
  for (absl::Time due = reported + kPulseInterval;
       !failed_.WaitForNotificationWithDeadline(due);) {
    due = absl::Now() + kPulseInterval;
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(due));
    internal::Statistics totals;
    if (!worker.stub->GetStatistics(&context, {}, &totals).ok()) {
      if (worker.awaits_share || ++missed < kMaxMissedPulses) continue;
      FailThrough(
          {.worker = worker.request.worker()},
          WorkerLost(worker.name, worker.launched.pid, "stopped answering"));
      return;
    }
    missed = 0;
    const absl::Time now = absl::Now();
    const absl::Duration total = absl::Nanoseconds(totals.busy_nanoseconds());
    absl::ReleasableMutexLock lock(&mutex_);
    const bool in_same_step =
        total > busy && totals.steps() == worker.status.steps;
    stalled = in_same_step ? stalled + kPulseInterval : absl::ZeroDuration();
    if (stalled > worker.step_limit) {
      lock.Release();
      return Fail(absl::DeadlineExceededError(
          absl::StrCat(worker.name, " is stuck in a step that uses NCCL.")));
    }
    worker.status.steps = totals.steps();
    worker.status.rows = totals.rows();
    worker.status.expert_lookups = totals.loans().lookups();
    worker.status.expert_hits = totals.loans().hits();
    worker.status.expert_uploads = totals.loans().uploads();
    worker.status.streamed_bytes = totals.loans().streamed_bytes();
    const absl::Duration before = busy + encoding;
    busy = total;
    encoding = absl::Nanoseconds(totals.encoding_nanoseconds());
    worker.status.busy_fraction = std::clamp(
        absl::FDivDuration(busy + encoding - before, now - reported), 0.0, 1.0);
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

void Pipeline::Fail(const absl::Status& reason) { FailThrough({}, reason); }

void Pipeline::FailThrough(Culprit culprit, const absl::Status& reason) {
  const absl::MutexLock lock(&mutex_);
  if (!failure_.ok()) return;
  failure_ = reason;
  culprit_ = culprit;
  failed_.Notify();
  links_.Abort();
  if (encoding_ != nullptr) encoding_->TryCancel();
  if (results_ != nullptr) results_->Cancel();
}

Pipeline::Culprit Pipeline::culprit() const {
  const absl::MutexLock lock(&mutex_);
  return culprit_;
}

std::vector<WorkerStatus> Pipeline::workers() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<WorkerStatus> statuses;
  statuses.reserve(workers_.size());
  for (const auto& worker : workers_) statuses.push_back(worker->status);
  return statuses;
}

}  // namespace motley

#include "coordinator/engine/dispatcher.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "glog/logging.h"

namespace motley {
namespace {

Scheduler::Limits LimitsOf(const Deployment& deployment) {
  const internal::Plan& plan = deployment.plan();
  const internal::Capacity& capacity = plan.capacity();
  Scheduler::Limits limits = {
      .vocabulary = deployment.info.vocabulary,
      .slots = capacity.slots(),
      .pages = capacity.pages(),
      .checkpoints = capacity.checkpoints(),
      .sequence_tokens = capacity.sequence_tokens(),
      .step_rows = capacity.step_rows(),
      .lanes = plan.lanes(),
      .max_steps_in_flight = plan.max_steps_in_flight(),
      .logit_rows = capacity.logit_rows(),
      .draft_rows = capacity.draft_rows(),
      .least_drafts = plan.least_drafts(),
      .model_drafts = plan.drafting() == internal::Plan::MTP,
      .max_waiting = deployment.max_queue,
      .host_pages = capacity.host_pages(),
      // An agent makes its workers' memory anew each time.
      .host_memory_lasts =
          std::ranges::none_of(plan.workers(), &internal::WorkerPlan::machine)};
  for (const internal::WorkerPlan& worker : plan.workers()) {
    limits.page_bytes += worker.budget().page_bytes();
    limits.state_bytes += worker.budget().state_bytes();
  }
  return limits;
}

// Whether steps and the image encoder compute on the same card or cores.
bool EncoderHindersSteps(const internal::Plan& plan) {
  if (!plan.has_encoder()) return false;
  const internal::WorkerPlan& own = plan.workers(plan.encoder().worker());
  return std::ranges::any_of(plan.workers(), [&](const auto& worker) {
    return worker.part() != internal::WorkerPlan::IMAGES &&
           (&worker == &own ||
            (own.has_cpu() && worker.has_cpu() && worker.machine() == 0));
  });
}

auto PlannedPartOf(const EngineInfo& info) {
  return std::tie(info.slots, info.cache_tokens, info.request_context,
                  info.images.status(), info.memory.ram_bytes,
                  info.memory.card_bytes);
}

// `stage` is the first that was seen to pass a NaN on. Members add up their
// parts, and activations that go through NCCL are not seen.
Dispatcher::Nan TraceNan(int stage, const internal::Plan& plan,
                         absl::Span<const LinkStatus> links) {
  const auto is_unseen = [&](int earlier) {
    return std::ranges::any_of(links, [&](const LinkStatus& link) {
      return link.cargo == "activations" && link.transport == "nccl" &&
             link.workers.front() == plan.stages(earlier).members(0).worker();
    });
  };
  const int last = std::min(stage, plan.stages_size() - 1);
  int first = last;
  while (first > 0 && is_unseen(first - 1)) --first;
  Dispatcher::Nan nan;
  std::vector<std::string> names;
  for (int s = first; s <= last; ++s) {
    for (const internal::StageMember& member : plan.stages(s).members()) {
      if (std::ranges::count(nan.workers, member.worker()) > 0) continue;
      nan.workers.push_back(member.worker());
      names.push_back(NameOfWorker(plan, member.worker()));
    }
  }
  nan.message = absl::StrJoin(names, " or ") + " computed NaN or infinity.";
  return nan;
}

}  // namespace

Dispatcher::Dispatcher(const Deployment& first, const ImageRules& images)
    : infos_({first.info}),
      info_(&infos_.back()),
      images_(*this, images, first.info.width, first.info.cache_tokens),
      scheduler_(LimitsOf(first)),
      encoder_hinders_steps_(EncoderHindersSteps(first.plan())) {}

EngineStatus Dispatcher::status() const {
  const absl::MutexLock lock(&mutex_);
  EngineStatus status = status_;
  status.load = scheduler_.load();
  if (status.state != EngineState::kReady) return status;
  const Reports reports = pipeline_->reports();
  status.workers = reports.workers();
  status.links = reports.links();
  status.hops = reports.hops();
  return status;
}

void Dispatcher::RefreshStatus() {
  const absl::MutexLock lock(&mutex_);
  if (status_.state != EngineState::kReady) return;
  CallPipeline([](Pipeline& pipeline) { pipeline.Refresh(); });
}

absl::StatusOr<RequestId> Dispatcher::Submit(TokenRequest request,
                                             std::shared_ptr<TokenSink> sink) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(CheckOpenToRequests());
  absl::StatusOr<RequestId> id =
      scheduler_.Submit(std::move(request), std::move(sink));
  SendDueSteps();
  return id;
}

absl::StatusOr<std::shared_ptr<const EncodedImage>> Dispatcher::EncodeImage(
    const Image& image, Wanted wanted) {
  RETURN_IF_ERROR(info().images.status());
  return images_.Encode(image, wanted);
}

std::shared_ptr<const EncodedImage> Dispatcher::RecallImage(int32_t id) {
  return images_.Recall(id);
}

void Dispatcher::Cancel(RequestId id) {
  const absl::MutexLock lock(&mutex_);
  scheduler_.Cancel(id);
  SendDueSteps();
}

uint32_t Dispatcher::epoch() const {
  const absl::MutexLock lock(&mutex_);
  return scheduler_.epoch();
}

void Dispatcher::Attach(Pipeline& pipeline) {
  const absl::MutexLock lock(&mutex_);
  pipeline_ = &pipeline;
  if (status_.state == EngineState::kFailed) pipeline.Stop();
}

void Dispatcher::Open() {
  const absl::MutexLock lock(&mutex_);
  if (status_.state == EngineState::kFailed) return;
  status_.state = EngineState::kReady;
  status_.waiting.clear();
  last_busy_ = absl::Now();
  SendDueSteps();
}

void Dispatcher::Pump(Pipeline& pipeline, const internal::Plan& plan) {
  for (absl::StatusOr<StepResult> result; (result = pipeline.Receive()).ok();) {
    const absl::MutexLock lock(&mutex_);
    const absl::Status status = Complete(*std::move(result), plan);
    if (!status.ok()) return pipeline.Fail({status});
    SendDueSteps();
  }
}

absl::Status Dispatcher::Complete(StepResult result,
                                  const internal::Plan& plan) {
  had_result_ = true;
  last_busy_ = absl::Now();
  std::optional<Nan> nan;
  for (SequenceResult& part : result.sequences) {
    if (part.spoiled_stage < 0) continue;
    nan = TraceNan(part.spoiled_stage, plan, pipeline_->reports().links());
    part.error = absl::StrCat(
        nan->message,
        " If other devices do so too, the model's file is probably damaged; "
        "download it again.");
  }
  if (!nan) return scheduler_.Complete(result);
  // Later steps of a request that has ended bring the same NaN again.
  const int64_t ended_before = scheduler_.load().ended_requests;
  RETURN_IF_ERROR(scheduler_.Complete(result));
  if (scheduler_.load().ended_requests > ended_before) {
    LOG(ERROR) << nan->message;
    nans_.push_back(*std::move(nan));
  }
  return absl::OkStatus();
}

std::vector<Dispatcher::Nan> Dispatcher::TakeNans() {
  const absl::MutexLock lock(&mutex_);
  return std::exchange(nans_, {});
}

bool Dispatcher::HasBeenQuietFor(absl::Duration time) const {
  const absl::MutexLock lock(&mutex_);
  const SchedulerLoad load = scheduler_.load();
  return load.running_requests + load.waiting_requests + pipeline_calls_ == 0 &&
         absl::Now() - last_busy_ >= time;
}

Dispatcher::Ending Dispatcher::Detach(Scheduler::Blame blame) {
  const absl::MutexLock lock(&mutex_);
  Ending ending = {.had_result = std::exchange(had_result_, false),
                   .had_step_in_flight = scheduler_.load().steps_in_flight > 0};
  if (status_.state == EngineState::kReady) {
    status_.state = EngineState::kLoading;
    ending.convicted_a_request = scheduler_.Restart(blame);
  }
  const auto unused = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return pipeline_calls_ == 0;
  };
  mutex_.Await(absl::Condition(&unused));
  pipeline_ = nullptr;
  nans_.clear();
  return ending;
}

void Dispatcher::Adopt(const Deployment& deployment) {
  const absl::MutexLock lock(&mutex_);
  scheduler_.Replan(LimitsOf(deployment));
  encoder_hinders_steps_ = EncoderHindersSteps(deployment.plan());
  const auto known =
      std::ranges::find(infos_, PlannedPartOf(deployment.info), PlannedPartOf);
  info_ =
      known != infos_.end() ? &*known : &infos_.emplace_back(deployment.info);
}

void Dispatcher::Refuse(std::string why) {
  const absl::MutexLock lock(&mutex_);
  if (status_.state == EngineState::kFailed) return;
  LOG_IF(ERROR, status_.waiting.empty()) << why;
  scheduler_.FailAll(absl::UnavailableError(why));
  status_.waiting = std::move(why);
}

void Dispatcher::SetHistory(int64_t restarts, std::vector<LeftOut> left_out) {
  const absl::MutexLock lock(&mutex_);
  status_.restarts = restarts;
  status_.left_out = std::move(left_out);
}

bool Dispatcher::Pause(absl::Duration longest) const {
  const auto failed = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return status_.state == EngineState::kFailed;
  };
  const absl::MutexLock lock(&mutex_);
  return !mutex_.AwaitWithTimeout(absl::Condition(&failed), longest);
}

void Dispatcher::FailForGood(const absl::Status& reason) {
  const absl::MutexLock lock(&mutex_);
  if (status_.state == EngineState::kFailed) return;
  status_.state = EngineState::kFailed;
  status_.failure = reason;
  status_.waiting.clear();
  scheduler_.FailAll(absl::UnavailableError(reason.message()));
  scheduler_.Restart(Scheduler::Blame::kNobody);
  if (pipeline_ != nullptr) pipeline_->Stop();
}

absl::Status Dispatcher::AwaitEncoder(Wanted wanted) {
  const absl::MutexLock lock(&mutex_);
  const auto settled = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return status_.state != EngineState::kLoading || !status_.waiting.empty();
  };
  RETURN_IF_ERROR(AwaitWhileWanted(mutex_, settled, wanted));
  RETURN_IF_ERROR(CheckOpenToRequests());
  encoder_epoch_ = scheduler_.epoch();
  return info().images.status();
}

absl::Status Dispatcher::HoldSteps(absl::Time from, Wanted wanted) {
  const absl::MutexLock lock(&mutex_);
  if (!encoder_hinders_steps_) return absl::OkStatus();
  const auto idle = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return scheduler_.load().steps_in_flight == 0;
  };
  RETURN_IF_ERROR(AwaitWhileWanted(mutex_, idle, wanted, from));
  steps_held_ = true;
  return AwaitWhileWanted(mutex_, idle, wanted);
}

void Dispatcher::ReleaseSteps() {
  const absl::MutexLock lock(&mutex_);
  steps_held_ = false;
  SendDueSteps();
}

absl::StatusOr<internal::EncodeImageResponse> Dispatcher::Work(
    const internal::EncodeImageRequest& request) {
  const absl::MutexLock lock(&mutex_);
  const auto replaced = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return scheduler_.epoch() != encoder_epoch_;
  };
  if (replaced()) return absl::AbortedError("The workers were replaced.");
  absl::StatusOr<internal::EncodeImageResponse> response;
  bool is_its_fault = false;
  CallPipeline([&](Pipeline& pipeline) {
    response = pipeline.EncodeImage(request);
    is_its_fault = pipeline.fault().in_encoder;
  });
  last_busy_ = absl::Now();
  if (response.ok()) return response;
  // Or else the next try would find the same workers.
  mutex_.Await(absl::Condition(&replaced));
  return absl::Status(
      is_its_fault ? absl::StatusCode::kInternal : absl::StatusCode::kAborted,
      response.status().message());
}

absl::Status Dispatcher::CheckOpenToRequests() const {
  if (status_.state == EngineState::kFailed) {
    return absl::UnavailableError(status_.failure.message());
  }
  if (status_.waiting.empty()) return absl::OkStatus();
  return absl::UnavailableError(status_.waiting);
}

void Dispatcher::SendDueSteps() {
  if (status_.state != EngineState::kReady || steps_held_) return;
  while (const std::optional<Step> step = scheduler_.NextStep()) {
    pipeline_->Send(*step);
  }
}

void Dispatcher::CallPipeline(absl::FunctionRef<void(Pipeline&)> call) {
  Pipeline& pipeline = *pipeline_;
  ++pipeline_calls_;
  mutex_.Unlock();
  call(pipeline);
  mutex_.Lock();
  --pipeline_calls_;
}

}  // namespace motley

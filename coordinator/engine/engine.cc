#include "coordinator/engine/engine.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "base/file_stamp.h"
#include "base/status.h"
#include "coordinator/engine/image_queue.h"
#include "coordinator/engine/pipeline_engine.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/wanted_model.h"
#include "coordinator/scheduler/scheduler.h"
#include "coordinator/supervisor/card_probe.h"
#include "coordinator/supervisor/peer_links.h"
#include "coordinator/supervisor/pipeline.h"
#include "coordinator/supervisor/worker_programs.h"
#include "glog/logging.h"
#include "model/architectures/model_spec.h"
#include "topology/sources.h"

namespace motley {
namespace {

Scheduler::Limits LimitsOf(const internal::Plan& plan, int vocabulary) {
  const internal::Capacity& capacity = plan.capacity();
  return {.vocabulary = vocabulary,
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
          .model_drafts = plan.drafting() == internal::Plan::MTP};
}

EngineInfo InfoOf(const GgufFile& file, const ModelSpec& model,
                  const internal::Capacity& capacity,
                  absl::StatusOr<ImageRules> images) {
  EngineInfo info = {.architecture = model.architecture,
                     .layers = model.layers(),
                     .width = model.width(),
                     .vocabulary = model.vocabulary(),
                     .trained_context = model.trained_context,
                     .slots = capacity.slots(),
                     .cache_tokens = capacity.pages() * kPageTokens,
                     .request_context = capacity.sequence_tokens(),
                     .images = std::move(images)};
  for (const GgufTensor& tensor : file.tensors()) {
    info.parameters += std::reduce(tensor.shape.begin(), tensor.shape.end(),
                                   int64_t{1}, std::multiplies());
    info.weight_bytes += std::ssize(tensor.data);
  }
  return info;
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

// Joins a scheduler to a pipeline. Whoever changes the scheduler sends the
// steps that have become due, so no thread stands between a result and the
// step that follows from it.
class PipelineEngine final : public Engine, private ImageQueue::Device {
 public:
  // `files` are those that the workers run and load.
  PipelineEngine(EngineInfo info, internal::Plan plan, PeerLinks peer_links,
                 std::vector<FileStamp> files, Roster* roster)
      : info_(std::move(info)),
        plan_(std::move(plan)),
        files_(std::move(files)),
        roster_(roster),
        encoder_hinders_steps_(EncoderHindersSteps(plan_)),
        peer_links_(std::move(peer_links)),
        images_(*this, info_.images.value_or(ImageRules()), info_.width,
                info_.cache_tokens),
        scheduler_(LimitsOf(plan_, info_.vocabulary)),
        thread_([this] { Run(); }) {}

  ~PipelineEngine() override {
    const absl::MutexLock lock(&mutex_);
    FailForGood(absl::UnavailableError("The server is shutting down."));
  }

  const EngineInfo& info() const override { return info_; }

  EngineStatus status() const override {
    const absl::MutexLock lock(&mutex_);
    EngineStatus status = {state_, failure_, scheduler_.load()};
    status.waiting = waiting_;
    if (state_ != EngineState::kReady) return status;
    status.workers = pipeline_->workers();
    status.links = peer_links_.statuses();
    return status;
  }

  absl::StatusOr<RequestId> Submit(TokenRequest request,
                                   std::shared_ptr<TokenSink> sink) override {
    const absl::MutexLock lock(&mutex_);
    if (!failure_.ok()) return absl::UnavailableError(failure_.message());
    if (!waiting_.empty()) return absl::UnavailableError(waiting_);
    absl::StatusOr<RequestId> id =
        scheduler_.Submit(std::move(request), std::move(sink));
    SendDueSteps();
    return id;
  }

  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& image, absl::FunctionRef<bool()> wanted) override {
    RETURN_IF_ERROR(info_.images.status());
    return images_.Encode(image, wanted);
  }

  std::shared_ptr<const EncodedImage> RecallImage(int32_t id) override {
    return images_.Recall(id);
  }

  void Cancel(RequestId id) override {
    const absl::MutexLock lock(&mutex_);
    scheduler_.Cancel(id);
    SendDueSteps();
  }

 private:
  absl::Status AwaitEncoder(absl::FunctionRef<bool()> wanted) override {
    const absl::MutexLock lock(&mutex_);
    const auto settled = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return state_ != EngineState::kLoading || !waiting_.empty();
    };
    RETURN_IF_ERROR(AwaitWhileWanted(mutex_, settled, wanted));
    if (!failure_.ok()) return absl::UnavailableError(failure_.message());
    if (!waiting_.empty()) return absl::UnavailableError(waiting_);
    encoder_lost_ = absl::OkStatus();
    return absl::OkStatus();
  }

  absl::Status HoldSteps(absl::Time from,
                         absl::FunctionRef<bool()> wanted) override {
    if (!encoder_hinders_steps_) return absl::OkStatus();
    const absl::MutexLock lock(&mutex_);
    const auto idle = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return scheduler_.load().steps_in_flight == 0;
    };
    RETURN_IF_ERROR(AwaitWhileWanted(mutex_, idle, wanted, from));
    steps_held_ = true;
    return AwaitWhileWanted(mutex_, idle, wanted);
  }

  void ReleaseSteps() override {
    const absl::MutexLock lock(&mutex_);
    steps_held_ = false;
    SendDueSteps();
  }

  absl::StatusOr<internal::EncodeImageResponse> Work(
      const internal::EncodeImageRequest& request) override {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(encoder_lost_);
    Pipeline& pipeline = *pipeline_;
    calling_encoder_ = true;
    mutex_.Unlock();
    auto response = pipeline.EncodeImage(request);
    mutex_.Lock();
    calling_encoder_ = false;
    if (response.ok()) return response;
    // The pipeline has failed, and Serve() is about to word that for clients.
    const auto worded = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return !encoder_lost_.ok();
    };
    mutex_.Await(absl::Condition(&worded));
    return encoder_lost_;
  }

  // Each round is one epoch.
  void Run() {
    mutex_.Lock();
    while (failure_.ok()) {
      auto pipeline = StartPipeline();
      if (!pipeline.ok()) {
        FailToStart(pipeline.status(),
                    /*by_network=*/absl::IsUnavailable(pipeline.status()));
        continue;
      }
      pipeline_ = pipeline->get();
      mutex_.Unlock();
      if (JoinPeers(**pipeline)) Serve(**pipeline);
      AwaitLastCall(**pipeline);
      pipeline->reset();  // Freeing a large model takes a while.
      mutex_.Lock();
    }
    mutex_.Unlock();
  }

  // Another thread may still be in Work().
  void AwaitLastCall(Pipeline& pipeline) ABSL_LOCKS_EXCLUDED(mutex_) {
    pipeline.Fail(absl::CancelledError("The workers were stopped."));
    const auto returned = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return !calling_encoder_;
    };
    const absl::MutexLock lock(&mutex_, absl::Condition(&returned));
  }

  // Releases the mutex meanwhile, since other machines may be slow to answer.
  absl::StatusOr<std::unique_ptr<Pipeline>> StartPipeline()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (roster_ != nullptr) AwaitHosts();
    RETURN_IF_ERROR(failure_);
    // New workers would no longer match the plan, the tokenizer or this build.
    RETURN_IF_ERROR(CheckUnchanged(files_));
    const uint32_t epoch = scheduler_.epoch();
    mutex_.Unlock();
    auto pipeline = Pipeline::Start(plan_, epoch, roster_);
    mutex_.Lock();
    if (pipeline.ok() && !failure_.ok()) (*pipeline)->Fail(failure_);
    return pipeline;
  }

  // A host may be away for long, so no request waits for it.
  void AwaitHosts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (;;) {
      departures_ = CountDepartures();
      waiting_ = roster_->Waiting();
      if (waiting_.empty() || !failure_.ok()) return;
      scheduler_.FailWaiting(absl::UnavailableError(waiting_));
      Pause(absl::Milliseconds(200));
    }
  }

  // That is for good, unless a host has left since, or the network has failed
  // between hosts that it joined before.
  void FailToStart(const absl::Status& reason, bool by_network)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (roster_ == nullptr || !failure_.ok()) return FailForGood(reason);
    const bool host_left = HasAHostLeft();
    if (!host_left && !(has_served_ && by_network)) return FailForGood(reason);
    LOG(ERROR) << reason.message() << " The workers are starting again.";
    if (host_left) return;
    waiting_ = std::string(reason.message());
    scheduler_.FailWaiting(absl::UnavailableError(waiting_));
    Pause(absl::Seconds(2));
  }

  // In this epoch. It releases the mutex meanwhile.
  bool HasAHostLeft() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return roster_ != nullptr && failure_.ok() &&
           CountDepartures() != departures_;
  }

  bool MayNcclBeToBlame(const Pipeline::Culprit& culprit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return culprit.worker && peer_links_.Suspects(*culprit.worker) &&
           !HasAHostLeft();
  }

  int64_t CountDepartures() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    mutex_.Unlock();
    const int64_t departures = roster_->CountDepartures();
    mutex_.Lock();
    return departures;
  }

  void Pause(absl::Duration longest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto failed = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return !failure_.ok();
    };
    mutex_.AwaitWithTimeout(absl::Condition(&failed), longest);
  }

  // False if these workers must go. The next ones avoid the link that failed.
  bool JoinPeers(Pipeline& pipeline) ABSL_LOCKS_EXCLUDED(mutex_) {
    PeerLinks untried = peer_links_;
    const absl::Status status = pipeline.JoinPeers(peer_links_);
    if (status.ok()) {
      peer_links_.Log();
      return true;
    }
    const absl::MutexLock lock(&mutex_);
    pipeline_ = nullptr;
    if (!failure_.ok()) return false;
    if (HasAHostLeft()) {
      peer_links_ = std::move(untried);  // The link is not to blame.
    } else if (pipeline.culprit().network) {
      peer_links_ = std::move(untried);
      FailToStart(status, /*by_network=*/true);
    } else if (absl::IsAborted(status)) {
      LOG(WARNING) << status.message()
                   << " The workers are starting again without that link.";
    } else {
      FailForGood(status);
    }
    return false;
  }

  void Serve(Pipeline& pipeline) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::Status loaded = pipeline.Load();
    absl::Status status = loaded;
    if (loaded.ok()) {
      const absl::MutexLock lock(&mutex_);
      if (failure_.ok()) state_ = EngineState::kReady;
      SendDueSteps();
    }
    while (status.ok()) {
      const absl::StatusOr<StepResult> result = pipeline.Receive();
      const absl::MutexLock lock(&mutex_);
      status = result.ok() ? scheduler_.Complete(*result) : result.status();
      if (status.ok()) SendDueSteps();
    }

    const absl::MutexLock lock(&mutex_);
    pipeline_ = nullptr;
    if (!failure_.ok()) return;
    if (!loaded.ok()) return FailToLoad(loaded, pipeline.culprit());
    has_served_ = true;
    const std::string message =
        absl::StrCat(status.message(), " The workers are starting again");
    LOG(ERROR) << message << ".";
    state_ = EngineState::kLoading;
    if (absl::IsDeadlineExceeded(status)) peer_links_.NoteStall();
    encoder_lost_ =
        absl::UnavailableError(absl::StrCat(message, "; repeat the request."));
    scheduler_.FailAll(encoder_lost_);
    scheduler_.Restart(Scheduler::Blame::kNobody);
    if (MayNcclBeToBlame(pipeline.culprit())) peer_links_.NoteDeath(status);
  }

  void FailToLoad(const absl::Status& reason, const Pipeline::Culprit& culprit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!MayNcclBeToBlame(culprit)) return FailToStart(reason, culprit.network);
    LOG(WARNING) << reason.message()
                 << " The workers are starting again without NCCL.";
    peer_links_.NoteFailureToLoad(reason);
  }

  void SendDueSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (state_ != EngineState::kReady || steps_held_) return;
    while (const std::optional<Step> step = scheduler_.NextStep()) {
      pipeline_->Send(*step);
    }
  }

  void FailForGood(const absl::Status& reason)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!failure_.ok()) return;
    failure_ = reason;
    state_ = EngineState::kFailed;
    const absl::Status error = absl::UnavailableError(reason.message());
    encoder_lost_ = error;
    scheduler_.FailAll(error);
    scheduler_.Restart(Scheduler::Blame::kNobody);
    if (pipeline_ != nullptr) pipeline_->Fail(error);
  }

  const EngineInfo info_;
  const internal::Plan plan_;
  const std::vector<FileStamp> files_;
  Roster* const roster_;  // Null on one machine.
  const bool encoder_hinders_steps_;
  PeerLinks peer_links_;  // Run() changes it, but not in kReady.
  ImageQueue images_;

  mutable absl::Mutex mutex_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  EngineState state_ ABSL_GUARDED_BY(mutex_) = EngineState::kLoading;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  Pipeline* pipeline_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Run() owns it.
  std::string waiting_ ABSL_GUARDED_BY(mutex_);
  int64_t departures_ ABSL_GUARDED_BY(mutex_) = 0;  // When the epoch began.
  bool has_served_ ABSL_GUARDED_BY(mutex_) = false;
  bool steps_held_ ABSL_GUARDED_BY(mutex_) = false;
  bool calling_encoder_ ABSL_GUARDED_BY(mutex_) = false;
  // Why the workers that AwaitEncoder() last found are gone, if they are.
  absl::Status encoder_lost_ ABSL_GUARDED_BY(mutex_);

  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(
    const GgufFile& file, const PlanOptions& options) {
  return StartPipelineEngine(file, options, /*roster=*/nullptr);
}

absl::StatusOr<std::unique_ptr<Engine>> StartPipelineEngine(
    const GgufFile& file, const PlanOptions& options, Roster* roster) {
  std::vector<std::string> notices;
  absl::StatusOr<ImageRules> images;
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices, &images));
  for (const std::string& notice : notices) LOG(WARNING) << notice;
  std::vector<Offer> offers = {
      OfferOf(ThisTopology(),
              MayUseCards(options) ? ProbeCards() : internal::CardList(),
              options.threads)};
  if (roster != nullptr) {
    std::ranges::copy(roster->offers(), std::back_inserter(offers));
  }
  ASSIGN_OR_RETURN(Planned planned, MakePlan(model, offers, options));
  planned.plan.set_model_path(file.path());
  for (const std::string& notice : planned.notices) LOG(WARNING) << notice;
  for (const std::string& line : DescribePlan(planned.plan)) LOG(INFO) << line;
  for (const std::string& line : DescribeForecast(planned)) LOG(INFO) << line;
  ASSIGN_OR_RETURN(PeerLinks peer_links,
                   PeerLinks::For(planned.plan, options.transport,
                                  roster != nullptr && roster->has_tls()));
  if (model.encoder && !planned.plan.has_encoder()) {
    images = absl::InvalidArgumentError(
        "Images are off, since RAM is too short for their encoder. Start the "
        "server with --mmproj FILE to keep it.");
  }
  EngineInfo info =
      InfoOf(file, model, planned.plan.capacity(), std::move(images));
  info.memory = MemoryOf(planned.plan);
  std::vector<FileStamp> files;
  for (const internal::WorkerPlan& worker : planned.plan.workers()) {
    if (worker.machine() != 0) continue;
    files.emplace_back(WorkerInvocation(worker).path);
  }
  for (const std::string& path : file.part_paths()) files.emplace_back(path);
  if (planned.plan.has_encoder()) {
    LOG(INFO) << "Image encoder: " << model.encoder->path;
    files.emplace_back(model.encoder->path);
  }
  return std::make_unique<PipelineEngine>(
      std::move(info), std::move(planned.plan), std::move(peer_links),
      std::move(files), roster);
}

absl::StatusOr<EngineInfo> InfoBeforePlan(const GgufFile& file,
                                          const PlanOptions& options) {
  std::vector<std::string> notices;  // They are logged with the plan.
  absl::StatusOr<ImageRules> images;
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices, &images));
  internal::Capacity capacity;
  capacity.set_sequence_tokens(model.trained_context);
  return InfoOf(file, model, capacity, std::move(images));
}

}  // namespace motley

#include "coordinator/engine/spread_engine.h"

#include <atomic>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/file_stamp.h"
#include "base/status.h"
#include "coordinator/engine/pipeline_engine.h"
#include "coordinator/planner/planner.h"

namespace motley {
namespace {

// Stands in for the real engine until that can be started, and then passes
// every call on.
class SpreadEngine final : public Engine {
 public:
  SpreadEngine(const GgufFile& file, EngineInfo info, PlanOptions options,
               std::unique_ptr<Roster> roster)
      : files_(file.part_paths().begin(), file.part_paths().end()),
        early_info_(std::move(info)),
        options_(std::move(options)),
        roster_(std::move(roster)),
        thread_([this](const std::stop_token& stop) { AwaitHosts(stop); }) {}

  const EngineInfo& info() const override {
    const Engine* engine = started_;
    return engine != nullptr ? engine->info() : early_info_;
  }

  EngineStatus status() const override {
    if (const Engine* engine = started_) return engine->status();
    const absl::MutexLock lock(&mutex_);
    if (failure_.ok()) return {.waiting = roster_->Waiting()};
    return {.state = EngineState::kFailed, .failure = failure_};
  }

  void RefreshStatus() override {
    if (Engine* engine = started_) engine->RefreshStatus();
  }

  absl::StatusOr<RequestId> Submit(TokenRequest request,
                                   std::shared_ptr<TokenSink> sink) override {
    if (Engine* engine = started_) {
      return engine->Submit(std::move(request), std::move(sink));
    }
    return NotStarted();
  }

  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& image, absl::FunctionRef<bool()> wanted) override {
    if (Engine* engine = started_) return engine->EncodeImage(image, wanted);
    return NotStarted();
  }

  std::shared_ptr<const EncodedImage> RecallImage(int32_t id) override {
    Engine* engine = started_;
    return engine != nullptr ? engine->RecallImage(id) : nullptr;
  }

  void Cancel(RequestId id) override {
    if (Engine* engine = started_) engine->Cancel(id);
  }

 private:
  absl::Status NotStarted() const {
    const std::string waiting = roster_->Waiting();
    return absl::UnavailableError(
        waiting.empty() ? "The server is starting. Try again shortly."
                        : waiting);
  }

  void AwaitHosts(const std::stop_token& stop) {
    while (!roster_->Settle()) {
      if (stop.stop_requested()) return;
      absl::SleepFor(absl::Milliseconds(100));
    }
    const absl::Status started = Start();
    const absl::MutexLock lock(&mutex_);
    failure_ = started;
  }

  absl::Status Start() {
    RETURN_IF_ERROR(CheckUnchanged(files_));
    ASSIGN_OR_RETURN(const GgufFile file,
                     GgufFile::Open(files_.front().path()));
    ASSIGN_OR_RETURN(engine_,
                     StartPipelineEngine(file, options_, roster_.get()));
    started_ = engine_.get();
    return absl::OkStatus();
  }

  const std::vector<FileStamp> files_;
  const EngineInfo early_info_;
  const PlanOptions options_;
  const std::unique_ptr<Roster> roster_;
  std::unique_ptr<Engine> engine_;
  std::atomic<Engine*> started_ = nullptr;  // Publishes it.

  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);

  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> StartSpreadEngine(
    const GgufFile& file, const PlanOptions& options,
    const RosterOptions& hosts) {
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(EngineInfo info, InfoBeforePlan(file, options));
  ASSIGN_OR_RETURN(std::unique_ptr<Roster> roster, Roster::Start(hosts, file));
  return std::make_unique<SpreadEngine>(file, std::move(info), options,
                                        std::move(roster));
}

}  // namespace motley

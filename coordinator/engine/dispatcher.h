#ifndef MOTLEY_COORDINATOR_ENGINE_DISPATCHER_H_
#define MOTLEY_COORDINATOR_ENGINE_DISPATCHER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "coordinator/engine/deployer.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/image_queue.h"
#include "coordinator/engine/waiting.h"
#include "coordinator/scheduler/scheduler.h"
#include "coordinator/supervisor/pipeline.h"

namespace motley {

// The side of an engine that clients see. It joins a scheduler to whichever
// pipeline its Keeper has put in place, and holds the requests in between.
//
// Whoever changes the scheduler sends the steps that have become due, so no
// thread stands between a result and the step that follows from it.
class Dispatcher : public Engine, private ImageQueue::Device {
 public:
  // A request that ended with a NaN, and the workers that may have made it.
  struct Nan {
    std::vector<int> workers;
    std::string message;
  };

  // What became of an epoch.
  struct Ending {
    bool had_result = false;
    bool had_step_in_flight = false;
    bool convicted_a_request = false;
  };

  // `images` are the encoder's rules, whether or not this plan has it.
  Dispatcher(const Deployment& first, const ImageRules& images);

  const EngineInfo& info() const override { return *info_; }
  EngineStatus status() const override;
  void RefreshStatus() override;
  absl::StatusOr<RequestId> Submit(TokenRequest request,
                                   std::shared_ptr<TokenSink> sink) override;
  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& image, Wanted wanted) override;
  std::shared_ptr<const EncodedImage> RecallImage(int32_t id) override;
  void Cancel(RequestId id) override;

  // --- The keeper's calls for an epoch, in order. ---

  uint32_t epoch() const;
  // `pipeline` must stay until Detach().
  void Attach(Pipeline& pipeline);
  // It has loaded.
  void Open();
  // Passes results on until it fails. `plan` is its own.
  void Pump(Pipeline& pipeline, const internal::Plan& plan);
  // Meanwhile, from another thread.
  std::vector<Nan> TakeNans();
  bool HasBeenQuietFor(absl::Duration time) const;
  // It has failed.
  Ending Detach(Scheduler::Blame blame);

  // --- And between epochs. ---

  // Requests carry over to another plan.
  void Adopt(const Deployment& deployment);
  // Ends all requests, and refuses new ones until the next Open().
  void Refuse(std::string why);
  void SetHistory(int64_t restarts, std::vector<LeftOut> left_out);
  // Waits, but returns false as soon as the engine has failed for good.
  bool Pause(absl::Duration longest) const;

  // Any thread may call.
  void FailForGood(const absl::Status& reason);

 private:
  absl::Status AwaitEncoder(Wanted wanted) override;
  absl::Status HoldSteps(absl::Time from, Wanted wanted) override;
  void ReleaseSteps() override;
  absl::StatusOr<internal::EncodeImageResponse> Work(
      const internal::EncodeImageRequest& request) override;

  absl::Status Complete(StepResult result, const internal::Plan& plan)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckOpenToRequests() const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendDueSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Releases the mutex meanwhile.
  void CallPipeline(absl::FunctionRef<void(Pipeline&)> call)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  // Each that there has been, since callers may still refer to it.
  std::deque<EngineInfo> infos_ ABSL_GUARDED_BY(mutex_);
  std::atomic<const EngineInfo*> info_;
  ImageQueue images_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  // All but its load and its workers.
  EngineStatus status_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_busy_ ABSL_GUARDED_BY(mutex_);

  Pipeline* pipeline_ ABSL_GUARDED_BY(mutex_) = nullptr;
  int pipeline_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  bool had_result_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Nan> nans_ ABSL_GUARDED_BY(mutex_);

  bool encoder_hinders_steps_ ABSL_GUARDED_BY(mutex_);
  bool steps_held_ ABSL_GUARDED_BY(mutex_) = false;
  // That of the workers which AwaitEncoder() last found.
  uint32_t encoder_epoch_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_DISPATCHER_H_

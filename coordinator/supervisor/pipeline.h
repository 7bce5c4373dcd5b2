#ifndef MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/supervisor/links.h"
#include "coordinator/supervisor/other_machines.h"
#include "coordinator/supervisor/peer_links.h"
#include "coordinator/supervisor/worker_status.h"
#include "motley/internal/plan.pb.h"
#include "motley/internal/worker.pb.h"
#include "transport/channel.h"
#include "transport/step.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

namespace motley {

// One epoch's workers and the rings that join them. It watches them, and when
// one dies or stops answering, the whole pipeline has failed for good: every
// call that waits on it returns Unavailable, naming the worker.
class Pipeline {
 public:
  // Where a failure began, if that is known.
  struct Culprit {
    std::optional<int> worker;  // It has died, or could not load.
    bool network = false;       // A connection between machines has broken.
  };

  // Starts the processes. The calling thread must outlive the pipeline, and so
  // must `machines`, which only a plan with workers elsewhere needs.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Start(
      const internal::Plan& plan, uint32_t epoch,
      OtherMachines* machines = nullptr);

  // Kills the workers. They leave nothing behind: no file, port or memory.
  ~Pipeline();

  // PeerLinks::Join() on these workers. It comes before Load(). From then on,
  // a step beyond its StepLimit() fails the pipeline with DeadlineExceeded.
  absl::Status JoinPeers(PeerLinks& links);

  // Has all workers load at once, and waits for them.
  absl::Status Load();

  // Within the plan's limit on steps in flight, this never waits. A failure
  // shows in Receive(). One thread at a time may send, and another receive.
  void Send(const Step& step);
  absl::StatusOr<StepResult> Receive();

  // Calls the encoder's worker, from one thread at a time. If that fails, so
  // does the pipeline.
  absl::StatusOr<internal::EncodeImageResponse> EncodeImage(
      const internal::EncodeImageRequest& request);

  // Makes the pipeline fail, unless it already has. Any thread may call these.
  void Fail(const absl::Status& reason);
  Culprit culprit() const;
  std::vector<WorkerStatus> workers() const;

 private:
  struct Worker;

  Pipeline(internal::Plan plan, uint32_t epoch);

  absl::Status StartWorkers(OtherMachines* machines);
  absl::Status StartWorker(int index);
  void LoadWorker(Worker& worker);
  void FailCall(const Worker& worker, absl::string_view action,
                const absl::Status& status);
  void TakePulse(Worker& worker);
  void FailThrough(Culprit culprit, const absl::Status& reason);

  const internal::Plan plan_;
  const uint32_t epoch_;
  Links links_;
  std::vector<std::unique_ptr<Channel>> steps_;
  std::unique_ptr<Channel> results_;

  mutable absl::Mutex mutex_;  // Also guards each worker's status and limit.
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  Culprit culprit_ ABSL_GUARDED_BY(mutex_);
  int loaded_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  grpc::ClientContext* encoding_ ABSL_GUARDED_BY(mutex_) = nullptr;
  absl::Notification failed_;

  // Last, since their threads use all of the above.
  std::unique_ptr<RemoteWorkers> remote_;  // Null if all are on this machine.
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_

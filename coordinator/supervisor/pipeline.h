#ifndef MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/supervisor/fault.h"
#include "coordinator/supervisor/links.h"
#include "coordinator/supervisor/other_machines.h"
#include "coordinator/supervisor/peer_links.h"
#include "coordinator/supervisor/reports.h"
#include "coordinator/supervisor/trace.h"
#include "coordinator/supervisor/watchdog.h"
#include "transport/channel.h"
#include "transport/step.h"

namespace grpc {
class ClientContext;
class Status;
}  // namespace grpc

namespace motley {

// One epoch's workers and the rings that join them. It watches them, and when
// one dies or hangs, the whole pipeline has failed for good: every call that
// waits on it returns the fault's reason.
class Pipeline {
 public:
  // What all epochs of one plan share.
  struct Setup {
    internal::Plan plan;
    std::vector<int64_t> machine_bytes;  // Each machine's memory.
    // By worker, for those of this machine.
    std::vector<FileDescriptor> checkpoints;
    OtherMachines* machines = nullptr;  // If the plan has workers elsewhere.
    std::optional<Trace> trace;
    Patience patience;
  };

  // Starts the processes. `setup` and the calling thread must outlive the
  // pipeline.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Start(Setup& setup,
                                                         uint32_t epoch);

  // Kills the workers. They leave nothing behind: no file, port or memory.
  ~Pipeline();

  // PeerLinks::Join() on these workers. It comes before Load().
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

  // --- Any thread may call the rest. ---

  // Make the pipeline fail, unless it already has.
  void Fail(Fault fault);
  void Stop();

  // Returns whether it has failed.
  bool AwaitFailure(absl::Duration longest) const {
    return failed_.WaitForNotificationWithTimeout(longest);
  }
  Fault fault() const;

  // Takes every worker's pulse now, and waits for up to a second.
  void Refresh();
  Reports reports() const;

 private:
  struct Worker;

  Pipeline(Setup& setup, uint32_t epoch);

  absl::Status StartWorkers();
  absl::Status StartWorker(int index);
  void LoadWorker(Worker& worker);
  // Calls a worker. The call is cancelled if the pipeline fails.
  absl::Status Call(absl::FunctionRef<grpc::Status(grpc::ClientContext*)> call);
  void SetDuty(const Worker& worker, Watchdog::Duty duty);
  void FailCall(const Worker& worker, absl::string_view action,
                const absl::Status& status);
  void TakePulses(Worker& worker);
  void Watch();

  Setup& setup_;
  const internal::Plan& plan_;
  const uint32_t epoch_;
  Links links_;
  std::vector<std::unique_ptr<Channel>> steps_;
  std::unique_ptr<Channel> results_;

  mutable absl::Mutex mutex_;
  Fault fault_ ABSL_GUARDED_BY(mutex_);
  int loaded_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  Reports reports_ ABSL_GUARDED_BY(mutex_);
  // Each pulse that is asked for has a number. By worker, the last answered.
  int64_t pulse_ ABSL_GUARDED_BY(mutex_) = 1;
  std::vector<int64_t> answered_ ABSL_GUARDED_BY(mutex_);
  std::vector<grpc::ClientContext*> calls_ ABSL_GUARDED_BY(mutex_);
  absl::Notification failed_;

  // Every step takes this one, so nothing waits on it. It comes after mutex_.
  absl::Mutex watchdog_mutex_;
  Watchdog watchdog_ ABSL_GUARDED_BY(watchdog_mutex_);

  // Last, since their threads use all of the above.
  std::unique_ptr<RemoteWorkers> remote_;  // Null if all are on this machine.
  std::vector<std::unique_ptr<Worker>> workers_;
  std::jthread watcher_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_PIPELINE_H_

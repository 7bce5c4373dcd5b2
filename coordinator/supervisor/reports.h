#ifndef MOTLEY_COORDINATOR_SUPERVISOR_REPORTS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_REPORTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "coordinator/supervisor/link_status.h"
#include "coordinator/supervisor/worker_status.h"
#include "motley/internal/plan.pb.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// Such as "Worker 1 (cuda:0, layers 4-7)".
std::string NameOfWorker(const internal::Plan& plan, int worker);

// Turns what one epoch's workers report into their status. One thread at a time
// may call.
class Reports {
 public:
  // `plan` must outlive it. `machine_bytes` is each machine's memory.
  Reports(const internal::Plan& plan, absl::Span<const int64_t> machine_bytes);

  void NoteStarted(int worker, int pid) { workers_[worker].pid = pid; }
  void NoteLoaded(int worker, const internal::LoadResponse& response) {
    workers_[worker].kernels = response.kernels();
  }
  void NoteLinks(std::vector<LinkStatus> links) { links_ = std::move(links); }
  void NotePulse(int worker, const internal::Statistics& report,
                 absl::Time now);

  // See EngineStatus.
  const std::vector<WorkerStatus>& workers() const { return workers_; }
  const std::vector<LinkStatus>& links() const { return links_; }
  std::vector<LinkStatus> hops() const;

 private:
  // Where the time that a busy fraction covers began.
  struct Window {
    absl::Time start = absl::InfinitePast();
    double busy_seconds = 0;
  };

  LinkStatus HopOf(std::string cargo, std::vector<int> workers,
                   const internal::SeatReport& sender, int per_step) const;

  const internal::Plan& plan_;
  std::vector<WorkerStatus> workers_;
  std::vector<Window> windows_;                // By worker.
  std::vector<internal::SeatReport> leaders_;  // By stage.
  std::vector<LinkStatus> links_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_REPORTS_H_

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/supervisor/fault.h"
#include "coordinator/supervisor/patience.h"
#include "motley/internal/plan.pb.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// Decides whether one epoch's workers hang, and which of them is to blame. It
// has no thread and reads no clock: counting ticks, not seconds, forgives a
// machine that was suspended. One thread at a time may call.
//
// Workers wait for each other, so a step or a load is stuck only if none of
// them gets anything done. A CPU worker reports each tile that it computes, and
// so is never taken for stuck while it works. Others get a StepPace's time.
class Watchdog {
 public:
  // What a worker is doing besides steps.
  enum class Duty : uint8_t {
    kNone,
    // Its pulses queue behind that, for long on a slow network.
    kAwaitingShare,
    kLoadingEncoder,
    kLoading,
    kEncoding,
  };

  struct Hang {
    Fault::Symptom symptom;
    std::optional<int> worker;
    std::string how;  // Such as "stopped answering".
  };

  // `plan` and `pace` must outlive it.
  Watchdog(const internal::Plan& plan, const Patience& patience,
           StepPace& pace);

  Duty duty(int worker) const { return workers_[worker].duty; }
  void SetDuty(int worker, Duty duty);
  void NotePulse(int worker, const internal::Statistics& report);
  void NoteSent(const Step& step, absl::Time now);
  void NoteResult(absl::Time now);

  // Says that Patience::tick() has passed.
  std::optional<Hang> Tick();

 private:
  struct Worker {
    Duty duty = Duty::kNone;
    absl::Duration silent;
    absl::Duration idle;  // Without progress, in its duty.
    std::vector<internal::SeatReport> seats;
  };

  struct Flight {
    int64_t work = 0;
    absl::Time sent;
  };

  std::optional<Hang> CheckLoad() const;
  std::optional<Hang> CheckImage() const;
  std::optional<Hang> CheckSteps();
  std::optional<int> FindHolder() const;

  const internal::Plan& plan_;
  const Patience patience_;
  StepPace& pace_;
  std::vector<Worker> workers_;
  std::deque<Flight> in_flight_;
  absl::Duration steps_idle_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_

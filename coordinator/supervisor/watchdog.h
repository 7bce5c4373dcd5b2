#ifndef MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_

#include <cstdint>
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
// them gets anything done. They report each small piece of work, and so are
// never taken for stuck, however long a step is.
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

  // `plan` must outlive it.
  Watchdog(const internal::Plan& plan, const Patience& patience);

  Duty duty(int worker) const { return workers_[worker].duty; }
  void SetDuty(int worker, Duty duty);
  void NotePulse(int worker, const internal::Statistics& report);
  // It cannot answer yet, but is seen to be reading its program.
  void NoteStarting(int worker);
  void NoteSent();
  void NoteResult();

  // Says that Patience::tick() has passed.
  std::optional<Hang> Tick();

 private:
  struct Worker {
    Duty duty = Duty::kNone;
    absl::Duration silent;
    absl::Duration idle;  // Without progress, in its duty.
    std::vector<internal::SeatReport> seats;
  };

  std::optional<Hang> CheckLoad() const;
  std::optional<Hang> CheckImage() const;
  std::optional<Hang> CheckSteps() const;
  bool IsCrossingNetwork() const;
  std::optional<int> FindHolder() const;

  const internal::Plan& plan_;
  const Patience patience_;
  std::vector<Worker> workers_;
  int steps_in_flight_ = 0;
  absl::Duration steps_idle_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_

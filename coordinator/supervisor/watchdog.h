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
// Workers report each small piece of work. They wait for each other, so a step
// or a load is stuck only if none of those that have it gets anything done.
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

  // Where a seat is. Others wait for the least of those that compute.
  struct Place {
    static Place Of(const internal::SeatReport& seat) {
      return {seat.steps(), seat.stage(), seat.round()};
    }
    auto operator<=>(const Place&) const = default;

    int64_t step;
    int stage;
    uint32_t round;
  };

  std::optional<Hang> CheckLoad() const;
  std::optional<Hang> CheckImage() const;
  std::optional<Hang> CheckSteps() const;
  std::optional<Place> FindHindmost() const;
  bool MayHoldUpHindmost(const Worker& worker) const;
  std::optional<int> FindHolder() const;

  const internal::Plan& plan_;
  const Patience patience_;
  std::vector<Worker> workers_;
  int steps_in_flight_ = 0;
  std::optional<Place> hindmost_;
  absl::Duration steps_idle_;  // Since that moved, or was worked on.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_WATCHDOG_H_

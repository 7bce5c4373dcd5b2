#include "coordinator/supervisor/watchdog.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"

namespace motley {
namespace {

using Symptom = Fault::Symptom;

bool RunsSteps(const internal::WorkerPlan& worker) {
  return worker.part() != internal::WorkerPlan::IMAGES;
}

std::string StuckIn(absl::string_view work, absl::Duration allowance) {
  return absl::StrFormat("made no progress in %s for %.3g s", work,
                         absl::ToDoubleSeconds(allowance));
}

}  // namespace

Watchdog::Watchdog(const internal::Plan& plan, const Patience& patience)
    : plan_(plan), patience_(patience), workers_(plan.workers_size()) {}

void Watchdog::SetDuty(int worker, Duty duty) {
  workers_[worker].duty = duty;
  workers_[worker].idle = absl::ZeroDuration();
}

void Watchdog::NotePulse(int worker, const internal::Statistics& report) {
  Worker& own = workers_[worker];
  own.silent = absl::ZeroDuration();
  own.seats.assign(report.seats().begin(), report.seats().end());
  if (!report.progressed()) return;
  own.idle = absl::ZeroDuration();
  if (RunsSteps(plan_.workers(worker))) steps_idle_ = absl::ZeroDuration();
}

void Watchdog::NoteStarting(int worker) {
  Worker& own = workers_[worker];
  if (own.idle <= patience_.step) own.silent = absl::ZeroDuration();
}

void Watchdog::NoteSent() {
  if (steps_in_flight_++ == 0) steps_idle_ = absl::ZeroDuration();
}

void Watchdog::NoteResult() {
  steps_in_flight_ = std::max(steps_in_flight_ - 1, 0);
  steps_idle_ = absl::ZeroDuration();
}

std::optional<Watchdog::Hang> Watchdog::Tick() {
  steps_idle_ += patience_.tick();
  for (int index = 0; Worker& worker : workers_) {
    if (worker.duty != Duty::kAwaitingShare) {
      worker.silent += patience_.tick();
      worker.idle += patience_.tick();
    }
    if (worker.silent > patience_.hang) {
      return Hang{Symptom::kSilent, index, "stopped answering"};
    }
    ++index;
  }
  if (std::optional<Hang> hang = CheckLoad()) return hang;
  if (std::optional<Hang> hang = CheckImage()) return hang;
  return CheckSteps();
}

// A disk that spins up and a driver that starts show no progress, so a load
// gets the longer time. Cards wait for expert hosts, which come last.
std::optional<Watchdog::Hang> Watchdog::CheckLoad() const {
  std::optional<int> last;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    const Worker& worker = workers_[index];
    if (worker.duty == Duty::kNone || worker.duty == Duty::kEncoding) continue;
    if (worker.idle <= patience_.step) return std::nullopt;
    last = index;
  }
  if (!last) return std::nullopt;
  return Hang{Symptom::kStuck, last, StuckIn("its load", patience_.step)};
}

std::optional<Watchdog::Hang> Watchdog::CheckImage() const {
  const int index = plan_.encoder().worker();
  const Worker& worker = workers_[index];
  if (worker.duty != Duty::kEncoding || worker.idle <= patience_.hang) {
    return std::nullopt;
  }
  return Hang{Symptom::kStuck, index, StuckIn("an image", patience_.hang)};
}

std::optional<Watchdog::Hang> Watchdog::CheckSteps() const {
  if (steps_in_flight_ == 0) return std::nullopt;
  const absl::Duration allowance =
      IsCrossingNetwork() ? patience_.step : patience_.hang;
  if (steps_idle_ <= allowance) return std::nullopt;
  return Hang{Symptom::kStuck, FindHolder(), StuckIn("a step", allowance)};
}

// A slow network shows no progress, and a dead one silences its workers.
bool Watchdog::IsCrossingNetwork() const {
  const auto computes = [](const Worker& worker) {
    return std::ranges::any_of(worker.seats, &internal::SeatReport::computing);
  };
  return std::ranges::any_of(plan_.workers(), &internal::WorkerPlan::machine) &&
         std::ranges::none_of(workers_, computes);
}

// Of the seats that compute, all others wait for the one with the oldest step,
// in the earliest stage, that has not arrived where its group has. Members that
// add up through NCCL have no rounds, and cannot be told apart.
std::optional<int> Watchdog::FindHolder() const {
  using Place = std::tuple<int64_t, int, uint32_t>;
  std::optional<Place> hindmost;
  std::optional<int> holder;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    for (const internal::SeatReport& seat : workers_[index].seats) {
      const Place place = {seat.steps(), seat.stage(), seat.round()};
      if (!seat.computing() || (hindmost && place > *hindmost)) continue;
      holder = place == hindmost ? std::nullopt : std::optional(index);
      hindmost = place;
    }
  }
  return holder;
}

}  // namespace motley

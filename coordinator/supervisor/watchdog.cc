#include "coordinator/supervisor/watchdog.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"

namespace motley {
namespace {

using Symptom = Fault::Symptom;

bool ShowsProgress(const internal::WorkerPlan& worker) {
  return worker.has_cpu() && worker.cpu().kernels() != "reference" &&
         worker.machine() == 0;
}

bool RunsSteps(const internal::WorkerPlan& worker) {
  return worker.part() != internal::WorkerPlan::IMAGES;
}

std::string StuckIn(absl::string_view work, absl::Duration allowance) {
  return absl::StrFormat("made no progress in %s for %.3g s", work,
                         absl::ToDoubleSeconds(allowance));
}

}  // namespace

Watchdog::Watchdog(const internal::Plan& plan, const Patience& patience,
                   StepPace& pace)
    : plan_(plan),
      patience_(patience),
      pace_(pace),
      workers_(plan.workers_size()) {}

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

void Watchdog::NoteSent(const Step& step, absl::Time now) {
  if (in_flight_.empty()) steps_idle_ = absl::ZeroDuration();
  in_flight_.push_back({StepPace::WorkOf(step), now});
}

void Watchdog::NoteResult(absl::Time now) {
  if (in_flight_.empty()) return;
  pace_.NoteFinished(in_flight_.front().work, now - in_flight_.front().sent);
  in_flight_.pop_front();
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
  const absl::Duration allowance =
      ShowsProgress(plan_.workers(index)) ? patience_.hang : patience_.step;
  if (worker.duty != Duty::kEncoding || worker.idle <= allowance) {
    return std::nullopt;
  }
  return Hang{Symptom::kStuck, index, StuckIn("an image", allowance)};
}

std::optional<Watchdog::Hang> Watchdog::CheckSteps() {
  if (in_flight_.empty() || steps_idle_ <= patience_.hang) return std::nullopt;
  const std::optional<int> holder = FindHolder();
  absl::Duration allowance = patience_.hang;
  if (!std::ranges::all_of(plan_.workers(), [](const auto& worker) {
        return ShowsProgress(worker) || !RunsSteps(worker);
      })) {
    // The oldest may be waiting for a card that has begun a later one.
    const int64_t work = std::ranges::max(in_flight_, {}, &Flight::work).work;
    allowance = pace_.Allowance(work, patience_);
    if (steps_idle_ <= allowance) return std::nullopt;
    pace_.NoteGivenUp(work, allowance);
  }
  return Hang{Symptom::kStuck, holder, StuckIn("a step", allowance)};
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

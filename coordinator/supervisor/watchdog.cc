#include "coordinator/supervisor/watchdog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace motley {
namespace {

using Symptom = Fault::Symptom;

bool HasOtherHosts(const internal::Plan& plan) {
  return std::ranges::any_of(plan.workers(), &internal::WorkerPlan::machine);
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
  if (report.progressed()) own.idle = absl::ZeroDuration();
  const std::optional<Place> before = std::exchange(hindmost_, FindHindmost());
  if (hindmost_ != before || (report.progressed() && MayHoldUpHindmost(own))) {
    steps_idle_ = absl::ZeroDuration();
  }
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
  // A slow network shows no progress. A dead one fails its connections' pings.
  const bool is_crossing = !hindmost_ && HasOtherHosts(plan_);
  const absl::Duration allowance =
      is_crossing ? patience_.step : patience_.hang;
  if (steps_idle_ <= allowance) return std::nullopt;
  std::string how = StuckIn("a step", allowance);
  if (HasOtherHosts(plan_)) how += " (on a slow network, lower -ub)";
  return Hang{Symptom::kStuck, FindHolder(), std::move(how)};
}

std::optional<Watchdog::Place> Watchdog::FindHindmost() const {
  std::optional<Place> hindmost;
  for (const Worker& worker : workers_) {
    for (const internal::SeatReport& seat : worker.seats) {
      const Place place = Place::Of(seat);
      if (seat.computing())
        hindmost = std::min(place, hindmost.value_or(place));
    }
  }
  return hindmost;
}

// Earlier stages may go on for long with later steps. That says nothing, unless
// a member of the hindmost one has yet to begin, and may be waiting for a turn.
bool Watchdog::MayHoldUpHindmost(const Worker& worker) const {
  if (worker.seats.empty()) return false;
  if (!hindmost_) return true;
  const auto is_member = [&](const internal::SeatReport& seat) {
    return seat.stage() == hindmost_->stage;
  };
  const auto has_not_begun = [&](const internal::SeatReport& seat) {
    return is_member(seat) && !seat.computing() &&
           seat.steps() <= hindmost_->step;
  };
  return std::ranges::any_of(worker.seats, is_member) ||
         std::ranges::any_of(workers_, [&](const Worker& each) {
           return std::ranges::any_of(each.seats, has_not_begun);
         });
}

// Members that add up through NCCL have no rounds, and cannot be told apart.
std::optional<int> Watchdog::FindHolder() const {
  std::vector<int> holders;
  for (int index = 0; index < std::ssize(workers_); ++index) {
    for (const internal::SeatReport& seat : workers_[index].seats) {
      if (seat.computing() && Place::Of(seat) == hindmost_) {
        holders.push_back(index);
      }
    }
  }
  return holders.size() == 1 ? std::optional(holders.front()) : std::nullopt;
}

}  // namespace motley

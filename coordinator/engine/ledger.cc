#include "coordinator/engine/ledger.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace motley {
namespace {

using Kind = Component::Kind;

// So long without trouble clears a record.
constexpr absl::Duration kMemory = absl::Minutes(10);
// The scheduler gives up a request at the fifth fault that it causes, and the
// image queue an image at the third.
constexpr int kMostFaults = 6;
constexpr int kMostGuiltyRequests = 6;
constexpr int kMostNans = 3;

// A request causes at most two in a row, since the scheduler then probes. The
// encoder has no probe, and what ends a CPU worker is rarely the CPU.
int MostBarrenFaults(Kind kind) { return kind == Kind::kCard ? 3 : 6; }

}  // namespace

Ledger::Record& Ledger::Trouble(const Component& component, absl::Time now) {
  Record& record = records_[component];
  // Loads that fail may each take longer than that.
  if (!record.is_out && record.barren_faults == 0 &&
      now - record.last_trouble > kMemory) {
    record = {};
  }
  record.last_trouble = now;
  return record;
}

void Ledger::NoteWork() {
  for (auto& [component, record] : records_) record.barren_faults = 0;
}

void Ledger::NoteFault(const Component& component, absl::string_view reason,
                       bool barren, absl::Time now) {
  Record& record = Trouble(component, now);
  ++record.faults;
  if (barren) ++record.barren_faults;
  const bool is_dead = record.barren_faults >= MostBarrenFaults(component.kind);
  if (is_dead ||
      (record.faults >= kMostFaults && component.kind != Kind::kCpu)) {
    LeaveOut({component, absl::StrFormat("It keeps failing. %s", reason),
              /*flaky=*/!is_dead},
             now);
  }
}

void Ledger::NoteGuiltyRequest(const Component& component, absl::Time now) {
  Record& record = Trouble(component, now);
  record.faults = 0;
  if (++record.guilty_requests >= kMostGuiltyRequests &&
      component.kind == Kind::kCard) {
    LeaveOut({component, "One request after another has made it fail.",
              /*flaky=*/true},
             now);
  }
}

// On a CPU it is the model's doing.
void Ledger::NoteNan(const Component& component, absl::string_view reason,
                     absl::Time now) {
  if (component.kind != Kind::kCard) return;
  if (++Trouble(component, now).nans < kMostNans) return;
  LeaveOut(
      {component, absl::StrFormat("It keeps spoiling requests. %s", reason),
       /*flaky=*/true},
      now);
}

void Ledger::LeaveOut(Absence absence, absl::Time now) {
  // Hearing of it again must not put off its next try.
  if (records_[absence.component].is_out) return;
  Record& record = Trouble(absence.component, now);
  record.is_out = true;
  record.absence = std::move(absence);
  ++record.tries;
  ++revision_;
}

std::vector<Absence> Ledger::absences() const {
  std::vector<Absence> absences;
  for (const auto& [component, record] : records_) {
    if (record.is_out) absences.push_back(record.absence);
  }
  return absences;
}

std::vector<Component> Ledger::Due(bool has_service, absl::Time now) const {
  std::vector<Component> due;
  for (const auto& [component, record] : records_) {
    if (!record.is_out) continue;
    const absl::Duration wait =
        has_service ? 4 * unit_ * (1 << std::min(record.tries - 1, 6))
                    : unit_ / 8 * (1 << std::min(record.tries - 1, 5));
    if (now - record.last_trouble >= wait) due.push_back(component);
  }
  return due;
}

void Ledger::Postpone(const Component& component, absl::Time now) {
  // Looking for a host costs nothing, so that stays due.
  if (component.kind != Kind::kHost) ++Trouble(component, now).tries;
}

void Ledger::Readmit(const Component& component, absl::Time now) {
  Record& record = Trouble(component, now);
  record.is_out = false;
  record.barren_faults = MostBarrenFaults(component.kind) - 1;
  ++revision_;
}

bool Ledger::PutUpWithFlaky() {
  const auto is_flaky = [](const auto& entry) {
    return entry.second.is_out && entry.second.absence.flaky;
  };
  if (std::erase_if(records_, is_flaky) == 0) return false;
  ++revision_;
  return true;
}

}  // namespace motley

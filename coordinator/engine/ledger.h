#ifndef MOTLEY_COORDINATOR_ENGINE_LEDGER_H_
#define MOTLEY_COORDINATOR_ENGINE_LEDGER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace motley {

// Something that can fail, and that a plan may be able to do without.
struct Component {
  enum class Kind : uint8_t { kCpu, kCard, kHost, kEncoder };

  auto operator<=>(const Component&) const = default;

  std::string name;  // As in LeftOut. Workers of one name share a device.
  Kind kind = Kind::kCpu;
  int machine = 0;
};

struct Absence {
  Component component;
  std::string reason;
  // Whether it works between its faults, and so is better than no service.
  bool flaky = false;
};

// Keeps count of what has failed, and decides what is left out and when it is
// tried again. docs/recovery.md has the rules. It reads no clock. One thread at
// a time may call.
class Ledger {
 public:
  // The waits are multiples of `unit`.
  explicit Ledger(absl::Duration unit) : unit_(unit) {}

  // --- Evidence. Each may leave the component out. ---

  // The workers have done some work since the last fault.
  void NoteWork();
  // `barren` is false if they did so just before this one.
  void NoteFault(const Component& component, absl::string_view reason,
                 bool barren, absl::Time now);
  // In place of NoteFault(): its latest faults were one request's doing.
  void NoteGuiltyRequest(const Component& component, absl::Time now);
  void NoteNan(const Component& component, absl::string_view reason,
               absl::Time now);
  void LeaveOut(Absence absence, absl::Time now);

  // --- What is left out. ---

  std::vector<Absence> absences() const;
  // Rises whenever those change.
  int64_t revision() const { return revision_; }

  // Those that it is time to try again. Without service that is much sooner,
  // since a try then holds up nobody.
  std::vector<Component> Due(bool has_service, absl::Time now) const;
  // It was due, but is plainly not there.
  void Postpone(const Component& component, absl::Time now);
  // It is on trial: one more fault of the same kind leaves it out again.
  void Readmit(const Component& component, absl::Time now);
  // Takes back the flaky ones, with their counts at 0. Returns whether there
  // were any.
  bool PutUpWithFlaky();

 private:
  struct Record {
    int faults = 0;
    int barren_faults = 0;  // In a row.
    int guilty_requests = 0;
    int nans = 0;
    int tries = 0;  // How often it was left out or postponed.
    absl::Time last_trouble;

    bool is_out = false;
    Absence absence;
  };

  Record& Trouble(const Component& component, absl::Time now);

  const absl::Duration unit_;
  std::map<Component, Record> records_;
  int64_t revision_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_LEDGER_H_

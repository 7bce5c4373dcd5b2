#ifndef MOTLEY_COORDINATOR_SUPERVISOR_FAULT_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_FAULT_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"

namespace motley {

// What ended an epoch's workers, and where it began if that is known.
struct Fault {
  enum class Symptom : uint8_t {
    kNone,     // They were stopped on purpose.
    kDied,     // A process has ended, as it does after a CUDA error.
    kSilent,   // It does not answer its pulse.
    kStuck,    // It does, but its work does not advance.
    kRefused,  // It has answered a call with an error.
    kNetwork,  // A connection between machines has broken.
    kOther,
  };

  absl::Status reason;
  Symptom symptom = Symptom::kOther;
  std::optional<int> worker;
  // Whether that worker was loading or running the image encoder.
  bool in_encoder = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_FAULT_H_

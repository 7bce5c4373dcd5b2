// What `motley doctor` makes of the bus, the driver and the memory.

#ifndef MOTLEY_TOPOLOGY_DIAGNOSIS_H_
#define MOTLEY_TOPOLOGY_DIAGNOSIS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "topology/nvml.h"
#include "topology/pci.h"

namespace motley {

// The oldest architecture that motley's kernels run on.
inline constexpr int kOldestUsableSm = 52;

struct Finding {
  // A warning costs speed or comfort. A problem loses a card, or the answers.
  enum Severity : uint8_t { kOk, kWarning, kProblem };

  Severity severity = kOk;
  std::string subject;
  std::string text;
  std::string remedy;  // Empty if all is well, or if `text` ends with it.
};

struct Evidence {
  std::vector<BusCard> bus;
  std::string module_version;  // Of NVIDIA's kernel module, if it is loaded.
  absl::StatusOr<Driver> driver;
  // By UUID, the bytes a second that copies to a card were timed at.
  std::map<std::string, double> uploads;
  int64_t memory_bytes = 0;
  int64_t lockable_bytes = 0;
  int64_t model_bytes = 0;  // 0 if no model was named.
};

// Of this machine. It leaves the uploads and the model to the caller.
Evidence GatherEvidence();

std::vector<Finding> Diagnose(const Evidence& evidence);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_DIAGNOSIS_H_

#ifndef MOTLEY_COORDINATOR_API_SENSORS_H_
#define MOTLEY_COORDINATOR_API_SENSORS_H_

#include "coordinator/supervisor/worker_status.h"
#include "topology/nvml.h"
#include "topology/throttling.h"

namespace motley {

struct Sensors {
  int celsius = 0;        // 0 if it is unknown.
  Throttling throttling;  // Its texts are empty if there is none.
};

// How a worker's device is doing now. Those of other machines are unknown.
inline Sensors ReadSensors(const WorkerStatus& worker) {
  if (!worker.host.empty()) return {};
  if (worker.card_uuid.empty()) return {.celsius = CpuCelsius()};
  const CardCondition condition =
      AskCondition(worker.card_uuid).value_or(CardCondition());
  return {condition.celsius, ThrottlingOf(condition).value_or(Throttling())};
}

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_SENSORS_H_

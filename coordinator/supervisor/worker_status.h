#ifndef MOTLEY_COORDINATOR_SUPERVISOR_WORKER_STATUS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_WORKER_STATUS_H_

#include <cstdint>
#include <string>

namespace motley {

// What a worker is, and its last report, which is at most a second old.
struct WorkerStatus {
  std::string device;   // "cpu", "cuda:0"
  std::string kernels;  // "avx2"
  std::string host;     // Empty on the coordinator's machine.
  // Both are empty for a CPU worker.
  std::string card;  // "Tesla P100-PCIE-16GB"
  std::string card_uuid;
  int pid = 0;
  int threads = 0;
  std::string part;  // "layers", "tensors", "experts", "prompts" or "images"
  int first_layer = 0;
  int layer_count = 0;
  int64_t weight_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t scratch_bytes = 0;
  int cached_experts = 0;
  int stage = -1;            // The first that it is in, if any.
  int64_t memory_bytes = 0;  // All that its card or its machine has.

  // Totals are since the worker started.
  int64_t steps = 0;
  int64_t rows = 0;
  double busy_fraction = 0;  // Of the time between its last two reports.
  double busy_seconds = 0;
  int64_t expert_lookups = 0;
  int64_t expert_hits = 0;
  int64_t expert_uploads = 0;
  int64_t streamed_bytes = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_WORKER_STATUS_H_

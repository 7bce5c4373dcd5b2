#ifndef MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace motley {

// What carries data between some workers.
struct LinkStatus {
  std::string cargo;         // "sums" or "activations"
  std::vector<int> workers;  // Activations go from the first to the second.
  std::string transport;     // "nccl", "shm" or "grpc"
  std::string problem;       // Why NCCL is avoided, if it was tried.
  // Since the workers started. A message is a step's activations, or one sum,
  // and its bytes are counted once however many workers get them.
  int64_t messages = 0;
  int64_t bytes = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_

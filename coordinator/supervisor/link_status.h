#ifndef MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_

#include <string>
#include <vector>

namespace motley {

// What carries data between some cards.
struct LinkStatus {
  std::string cargo;         // "sums" or "activations"
  std::vector<int> workers;  // Activations go from the first to the second.
  std::string transport;     // "nccl", "shm" or "grpc"
  std::string problem;       // Why NCCL is avoided, if it was tried.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_LINK_STATUS_H_

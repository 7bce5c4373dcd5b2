// Gathers the routes that go to the same expert, without asking the host.

#ifndef MOTLEY_KERNELS_CUDA_ROUTE_SORT_H_
#define MOTLEY_KERNELS_CUDA_ROUTE_SORT_H_

#include <cstdint>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Some of one expert's routes: order[first] to order[first + count - 1].
struct RouteRun {
  int32_t expert = 0;
  int32_t first = 0;
  int32_t count = 0;
};

struct SortedRoutes {
  int32_t* order = nullptr;  // Indices of routes, by expert.
  // Each route is in one run, unless it goes kElsewhere. The number of runs
  // follows from shapes alone, so some are empty.
  RouteRun* runs = nullptr;
  int run_count = 0;
};

// No run is longer than `run_length`. The same routes always come out in the
// same order. The result lives in memory that it takes from `workspace`.
SortedRoutes SortRoutes(Device& device, Routes routes, int experts,
                        int run_length, Workspace& workspace);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_ROUTE_SORT_H_

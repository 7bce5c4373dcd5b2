#ifndef MOTLEY_WORKER_PROOF_KERNEL_BENCH_H_
#define MOTLEY_WORKER_PROOF_KERNEL_BENCH_H_

#include <ostream>

#include "absl/status/status.h"
#include "kernels/cuda/cuda_backend.h"

namespace motley::proof {

// Measures the card's ceilings, then each kernel at the shapes of real models,
// and prints a table. It needs about 1.1 GiB of the card's memory. `tiny` runs
// the same code once on small shapes, to test it.
absl::Status BenchKernels(const CudaOptions& options, bool tiny,
                          std::ostream& out);

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_KERNEL_BENCH_H_

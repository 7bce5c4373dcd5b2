// The cards that the kernel tests run on. The same tests are linked once with
// virtual_rig.cc and the virtual GPU, and once with real_rig.cc and CUDA.

#ifndef MOTLEY_TESTS_CUDA_RIG_H_
#define MOTLEY_TESTS_CUDA_RIG_H_

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_backend.h"

namespace motley {

struct TestCard {
  std::string name;  // Letters, digits and underscores.
  // Unset if there is no card, so that tests are skipped.
  std::optional<CudaOptions> options;
  bool threads_backwards = false;  // Only a virtual card can obey.
};

inline void PrintTo(const TestCard& card, std::ostream* out) {
  *out << card.name;
}

// Never empty. Each card comes with its tuned kernels, and some also with the
// plain ones.
std::vector<TestCard> TestCards();

// Call it before making a backend on the card.
void Prepare(const TestCard& card);

// How many products cuBLAS has run since the last call. Only a virtual card can
// tell.
std::optional<int64_t> TakeBlasCalls();

}  // namespace motley

#endif  // MOTLEY_TESTS_CUDA_RIG_H_

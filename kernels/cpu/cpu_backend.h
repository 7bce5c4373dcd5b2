#ifndef MOTLEY_KERNELS_CPU_CPU_BACKEND_H_
#define MOTLEY_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend.h"

namespace motley {

// `kernels` is "auto" for the fastest that this CPU runs, the name of an
// instruction set, or "reference".
absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(
    absl::string_view kernels, int threads);

}  // namespace motley

#endif  // MOTLEY_KERNELS_CPU_CPU_BACKEND_H_

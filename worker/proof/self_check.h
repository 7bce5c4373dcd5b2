// What a worker does before it trusts a card.

#ifndef MOTLEY_WORKER_PROOF_SELF_CHECK_H_
#define MOTLEY_WORKER_PROOF_SELF_CHECK_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend.h"
#include "kernels/cuda/cuda_backend.h"

namespace motley {

struct CheckedBackend {
  std::unique_ptr<Backend> backend;
  std::string warning;  // For the user. Empty unless it fell back.
};

// As MakeCudaBackend(), after trying the kernels against the reference on a
// backend that is thrown away. If a tuned kernel disagrees or fails, it tries
// the plain ones and takes those. If they are wrong too, that is an error.
absl::StatusOr<CheckedBackend> MakeCheckedCudaBackend(
    const CudaOptions& options);

// The same with backends from `make_backend`, on the card of this name.
absl::StatusOr<CheckedBackend> MakeCheckedBackend(
    absl::FunctionRef<
        absl::StatusOr<std::unique_ptr<Backend>>(const CudaOptions&)>
        make_backend,
    absl::string_view card_name, CudaOptions options);

}  // namespace motley

#endif  // MOTLEY_WORKER_PROOF_SELF_CHECK_H_

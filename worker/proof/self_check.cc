#include "worker/proof/self_check.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/cuda/cards.h"
#include "kernels/reference/reference_backend.h"
#include "worker/proof/trials.h"

namespace motley {
namespace {

using proof::Trial;

// A sentence on the first kernel that is wrong, or nothing. A lack of memory is
// no kernel's fault, and comes back as an error.
absl::StatusOr<std::string> FindFault(const proof::BackendMaker& make_backend,
                                      const std::vector<Trial>& wanted) {
  ASSIGN_OR_RETURN(const std::vector<Trial> trials,
                   proof::RunTrials(make_backend));
  for (size_t i = 0; i < trials.size(); ++i) {
    const Trial& trial = trials[i];
    RETURN_IF_ERROR(wanted[i].status);
    if (absl::IsResourceExhausted(trial.status)) return trial.status;
    if (!trial.status.ok()) {
      return absl::StrFormat("kernel for %s failed. %s", trial.kernel,
                             trial.status.message());
    }
    const double error = RelativeError(trial, wanted[i]);
    if (std::isinf(error)) {
      return absl::StrFormat("kernel for %s gives NaN or infinity.",
                             trial.kernel);
    }
    if (error > trial.limit) {
      return absl::StrFormat(
          "kernel for %s is off by %.3g%%, where the limit is %g%%.",
          trial.kernel, 100 * error, 100 * trial.limit);
    }
  }
  return "";
}

}  // namespace

absl::StatusOr<CheckedBackend> MakeCheckedBackend(
    absl::FunctionRef<
        absl::StatusOr<std::unique_ptr<Backend>>(const CudaOptions&)>
        make_backend,
    absl::string_view card_name, CudaOptions options) {
  ASSIGN_OR_RETURN(const std::vector<Trial> wanted, proof::RunTrials([] {
                     return std::make_unique<ReferenceBackend>();
                   }));
  const auto find_fault = [&](bool plain) {
    return FindFault(
        [&] { return make_backend({.card = options.card, .plain = plain}); },
        wanted);
  };

  std::string findings;
  if (!options.plain) {
    ASSIGN_OR_RETURN(const std::string fault, find_fault(/*plain=*/false));
    options.plain = !fault.empty();
    if (options.plain) absl::StrAppend(&findings, " Its tuned ", fault);
  }
  if (options.plain) {
    const absl::StatusOr<std::string> fault = find_fault(/*plain=*/true);
    if (findings.empty()) RETURN_IF_ERROR(fault.status());
    // After a kernel has crashed, CUDA does nothing more for the process.
    if (!fault.ok()) {
      return absl::InternalError(absl::StrFormat(
          "The %s failed its self-check.%s The plain kernels could not be "
          "tried after that. Pass --kernels plain to start with them, or leave "
          "the card out with --devices. Please report this message.",
          card_name, findings));
    }
    if (!fault->empty()) {
      return absl::InternalError(absl::StrFormat(
          "The %s failed its self-check.%s Its plain %s Undo any overclocking "
          "and check its cooling, or leave it out with --devices.",
          card_name, findings, *fault));
    }
  }

  CheckedBackend checked;
  ASSIGN_OR_RETURN(checked.backend, make_backend(options));
  if (!findings.empty()) {
    checked.warning = absl::StrFormat(
        "The %s runs on plain kernels, which passed the self-check but are "
        "much slower.%s Undo any overclocking; if there is none, please report "
        "this message.",
        card_name, findings);
  }
  return checked;
}

absl::StatusOr<CheckedBackend> MakeCheckedCudaBackend(
    const CudaOptions& options) {
  ASSIGN_OR_RETURN(const std::string name, cuda::CardName(options.card));
  return MakeCheckedBackend(MakeCudaBackend, name, options);
}

}  // namespace motley

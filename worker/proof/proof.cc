#include "worker/proof/proof.h"

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/cuda_backend.h"
#include "model/gguf/gguf_file.h"
#include "worker/proof/comparison.h"
#include "worker/proof/kernel_bench.h"

namespace motley {
namespace {

constexpr int kWrongArgument = 2;
constexpr int kSkipped = 77;

using CardJob = absl::FunctionRef<absl::Status(const CudaOptions&)>;

int Fail(const absl::Status& status) {
  std::cerr << status.message() << "\n";
  return EXIT_FAILURE;
}

int ShowUsage(const char* program, const char* arguments) {
  std::cerr << "Usage: " << program << " " << arguments << "\n";
  return kWrongArgument;
}

// One card that fails does not hide the others.
int OnEachCard(bool plain, CardJob job) {
  const absl::StatusOr<std::vector<cuda::Card>> cards = cuda::ListCards();
  if (!cards.ok()) return Fail(cards.status());
  int result = kSkipped;
  for (const cuda::Card& card : *cards) {
    if (!card.problem.empty()) {
      std::cerr << "The " << card.name << " is left out. " << card.problem
                << "\n";
      continue;
    }
    std::cout << absl::StrFormat("%s%s, sm_%d, %s kernels\n",
                                 result == kSkipped ? "" : "\n", card.name,
                                 card.sm, plain ? "plain" : "tuned");
    const absl::Status status = job({.card = card.index, .plain = plain});
    if (!status.ok()) result = Fail(status);
    if (result == kSkipped) result = EXIT_SUCCESS;
  }
  if (result == kSkipped) {
    std::cerr << "Skipped: there is no usable card. Check nvidia-smi and "
                 "CUDA_VISIBLE_DEVICES.\n";
  }
  return result;
}

absl::Status Verdict(const absl::StatusOr<bool>& agrees) {
  RETURN_IF_ERROR(agrees.status());
  if (*agrees) return absl::OkStatus();
  return absl::InternalError(
      "The card does not agree with the reference. If `compare --plain` "
      "passes, serve with --kernels plain; if not, leave the card out with "
      "--devices. Please report this output.");
}

absl::Status CompareBuiltIn(const CudaOptions& options) {
  return Verdict(proof::CompareBuiltInModels(
      [&] { return MakeCudaBackend(options); }, std::cout));
}

}  // namespace

int RunKernelBench(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 2, argv + argc);
  const bool plain = std::erase(arguments, "--plain") > 0;
  const bool tiny = std::erase(arguments, "--tiny") > 0;
  if (!arguments.empty()) return ShowUsage(argv[0], "bench [--plain] [--tiny]");
  return OnEachCard(plain, [&](const CudaOptions& options) -> absl::Status {
    ASSIGN_OR_RETURN(const bool is_virtual, cuda::IsVirtual(options.card));
    // Real shapes would take the virtual GPU hours.
    const bool only_a_test = tiny || is_virtual;
    if (only_a_test) {
      std::cout << "These tiny shapes only test the benchmark: the figures "
                   "mean nothing.\n";
    }
    return proof::BenchKernels(options, only_a_test, std::cout);
  });
}

int RunComparison(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 2, argv + argc);
  const bool plain = std::erase(arguments, "--plain") > 0;
  if (arguments.empty()) return OnEachCard(plain, CompareBuiltIn);
  if (arguments.size() > 1 || arguments[0].starts_with('-')) {
    return ShowUsage(argv[0], "compare [--plain] [MODEL.gguf]");
  }

  const absl::StatusOr<GgufFile> file = GgufFile::Open(arguments[0]);
  if (!file.ok()) return Fail(file.status());
  const absl::StatusOr<ModelSpec> model = ReadModelSpec(*file);
  if (!model.ok()) return Fail(model.status());
  return OnEachCard(plain, [&](const CudaOptions& options) {
    std::cout << file->path()
              << ", in parts that fit any card. The reference runs on one core "
                 "and may take a minute for each billion active weights.\n";
    return Verdict(proof::CompareModel([&] { return MakeCudaBackend(options); },
                                       *model, kGiB, std::cout));
  });
}

}  // namespace motley

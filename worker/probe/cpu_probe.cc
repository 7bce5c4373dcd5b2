#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/machine.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cpu/cpu_backend.h"
#include "worker/probe/probe.h"
#include "worker/proof/stopwatch.h"

namespace motley {
namespace {

constexpr int kInputs = 2048;
constexpr int kOutputs = 4096;
constexpr int kPromptRows = 256;
// Beside other tenants, memory's speed swings over tenths of a second.
constexpr double kReadSeconds = 0.4;
constexpr double kComputeSeconds = 0.04;

absl::StatusOr<Matrix> NewMatrix(Backend& backend, int rows, int cols) {
  Matrix matrix = {nullptr, rows, cols};
  ASSIGN_OR_RETURN(std::byte * memory,
                   backend.Allocate(matrix.size() * int64_t{sizeof(float)}));
  matrix.data = reinterpret_cast<float*>(memory);
  for (int64_t i = 0; i < matrix.size(); ++i) {
    matrix.data[i] = static_cast<float>(i % 17 - 8) / 16;
  }
  return matrix;
}

// The seconds of one product of `rows` rows, taking turns on `copies` matrices.
absl::StatusOr<double> TimeProduct(int threads, TensorType type, int rows,
                                   int copies) {
  ASSIGN_OR_RETURN(const auto backend, MakeCpuBackend("auto", threads));
  RETURN_IF_ERROR(backend->ReserveWorkspace(
      {.rows = rows, .input_values_per_row = kInputs}));
  // Speed does not depend on the values, as long as they are ordinary.
  const std::vector stored(BytesOf(type, int64_t{kOutputs} * kInputs),
                           std::byte{0x2c});
  std::vector<Weights> weights(copies);
  for (Weights& copy : weights) {
    ASSIGN_OR_RETURN(
        copy,
        backend->LoadWeights(
            {type, stored.data(), 1, kOutputs, kInputs, {{0, kOutputs}}}));
  }
  ASSIGN_OR_RETURN(const Matrix in, NewMatrix(*backend, rows, kInputs));
  ASSIGN_OR_RETURN(const Matrix out, NewMatrix(*backend, rows, kOutputs));
  int turn = 0;
  return proof::SecondsPerCall(
      copies > 1 ? kReadSeconds : kComputeSeconds,
      [&] { backend->MatMul(in, {{weights[turn++ % copies], out}}); },
      [&] { return backend->Finish(); });
}

absl::Status Probe(int argc, char** argv) {
  int threads = 0;
  bool understood = argc > 3 && absl::SimpleAtoi(argv[2], &threads);
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (int i = 3, cpu = 0; understood && i < argc; ++i) {
    understood = absl::SimpleAtoi(argv[i], &cpu) && cpu >= 0;
    if (understood) CPU_SET(cpu, &cpus);
  }
  if (!understood || threads < 1 || threads > argc - 3) {
    return absl::InvalidArgumentError("Usage: probe THREADS CPU...");
  }
  // Memory comes from the node of the thread that first writes to it.
  if (sched_setaffinity(0, sizeof(cpus), &cpus) != 0) {
    return SystemError("Cannot keep to these CPUs");
  }

  // Several times what the caches within these cores' reach hold.
  const int64_t rotated_bytes =
      std::min(std::clamp(threads * 64 * kMiB, 256 * kMiB, 2 * kGiB),
               ThisMachine().memory_bytes / 8);
  const int64_t bytes = BytesOf(TensorType::kQ8_0, int64_t{kOutputs} * kInputs);
  ASSIGN_OR_RETURN(const double read_seconds,
                   TimeProduct(threads, TensorType::kQ8_0, 1,
                               DivideRoundingUp(rotated_bytes, bytes)));
  ASSIGN_OR_RETURN(const double fp32_seconds,
                   TimeProduct(threads, TensorType::kF16, kPromptRows, 1));
  ASSIGN_OR_RETURN(const double int8_seconds,
                   TimeProduct(threads, TensorType::kQ4_K, kPromptRows, 1));
  ASSIGN_OR_RETURN(const double byte_code_seconds,
                   TimeProduct(threads, TensorType::kQ8_0, kPromptRows, 1));
  constexpr double kOperations = 2.0 * kPromptRows * kInputs * kOutputs;
  std::cout << "bytes " << bytes / read_seconds << "\nfp32 "
            << kOperations / fp32_seconds << "\nint8 "
            << kOperations / int8_seconds << "\nbyte_code_cost "
            << byte_code_seconds / int8_seconds << "\n";
  return absl::OkStatus();
}

}  // namespace

int RunCpuProbe(int argc, char** argv) {
  const absl::Status status = Probe(argc, argv);
  std::cerr << status.message();
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace motley

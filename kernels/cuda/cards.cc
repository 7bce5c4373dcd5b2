#include "kernels/cuda/cards.h"

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/compatibility.h"

namespace motley::cuda {
namespace {

absl::Status CheckDriver(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "CUDA cannot list the cards: %s. Check that nvidia-smi works; after an "
      "update of the driver, restart the machine.",
      cudaGetErrorString(error)));
}

std::string UuidOf(const cudaDeviceProp& properties) {
  std::string hex = absl::BytesToHexString(
      {properties.uuid.bytes, sizeof(properties.uuid.bytes)});
  for (const size_t place : {20, 16, 12, 8}) hex.insert(place, "-");
  const bool is_slice = absl::StrContains(properties.name, " MIG ");
  return absl::StrCat(is_slice ? "MIG-" : "GPU-", hex);
}

// All that can be known without a context.
absl::StatusOr<std::vector<Card>> VisibleCards() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  std::vector<Card> cards;
  if (error == cudaErrorNoDevice) return cards;
  RETURN_IF_ERROR(CheckDriver(error));
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties = {};
    RETURN_IF_ERROR(CheckDriver(cudaGetDeviceProperties(&properties, index)));
    cards.push_back(
        {.index = index,
         .uuid = UuidOf(properties),
         .name = properties.name,
         .sm = 10 * properties.major + properties.minor,
         .total_bytes = static_cast<int64_t>(properties.totalGlobalMem)});
  }
  return cards;
}

// Slots and risers mislead, and an idle link slows down. So it takes the best
// of a few copies, which last some tens of milliseconds on a mining card.
int64_t MeasureLink() {
  constexpr int64_t kBytes = 8 * kMiB;
  void* host = nullptr;
  void* device = nullptr;
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  const absl::Cleanup release = [&] {
    if (end != nullptr) cudaEventDestroy(end);
    if (start != nullptr) cudaEventDestroy(start);
    if (device != nullptr) cudaFree(device);
    if (host != nullptr) cudaFreeHost(host);
    cudaGetLastError();  // Forgets it.
  };
  if (cudaMallocHost(&host, kBytes) != cudaSuccess ||
      cudaMalloc(&device, kBytes) != cudaSuccess ||
      cudaEventCreate(&start) != cudaSuccess ||
      cudaEventCreate(&end) != cudaSuccess) {
    return 0;
  }
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    cudaEventRecord(start, nullptr);
    const cudaError_t error =
        cudaMemcpyAsync(device, host, kBytes, cudaMemcpyHostToDevice, nullptr);
    cudaEventRecord(end, nullptr);
    cudaEventSynchronize(end);
    float milliseconds = 0;
    cudaEventElapsedTime(&milliseconds, start, end);
    if (error != cudaSuccess || milliseconds <= 0) return 0;
    best = std::max(best, 1e3 * kBytes / milliseconds);
  }
  return static_cast<int64_t>(best);
}

// Brings the card up as a worker would, and reads what memory that leaves.
void Measure(Card& card) {
  const auto fail = [&](const char* library, const char* reason) {
    card.problem = absl::StrFormat(
        "%s cannot start on it: %s. See with nvidia-smi whether another "
        "program fills it or has it to itself.",
        library, reason);
  };
  if (const cudaError_t error = cudaSetDevice(card.index)) {
    return fail("CUDA", cudaGetErrorString(error));
  }
  cublasHandle_t blas = nullptr;
  if (const cublasStatus_t status = cublasCreate(&blas)) {
    return fail("cuBLAS", cublasGetStatusString(status));
  }
  const absl::Cleanup destroy = [&] { cublasDestroy(blas); };
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  if (const cudaError_t error = cudaMemGetInfo(&free_bytes, &total_bytes)) {
    return fail("CUDA", cudaGetErrorString(error));
  }
  card.free_bytes = static_cast<int64_t>(free_bytes);
  card.link_bytes_per_second = MeasureLink();
}

}  // namespace

absl::StatusOr<std::vector<Card>> ListCards() {
  Software software = {.targets = {MOTLEY_CUDA_TARGETS},
                       .toolkit = CUDART_VERSION};
  cudaDriverGetVersion(&software.driver);
  if (software.driver == 0) return std::vector<Card>();
  if (const std::string problem = DriverProblem(software); !problem.empty()) {
    return absl::FailedPreconditionError(problem);
  }
  ASSIGN_OR_RETURN(std::vector<Card> cards, VisibleCards());
  for (Card& card : cards) {
    card.problem = CardProblem(card.sm, software);
    if (!card.problem.empty()) continue;
    Measure(card);
    cudaDeviceReset();
  }
  return cards;
}

absl::StatusOr<int> FindCard(absl::string_view uuid) {
  ASSIGN_OR_RETURN(const std::vector<Card> cards, VisibleCards());
  for (const Card& card : cards) {
    if (card.uuid == uuid) return card.index;
  }
  return absl::NotFoundError(absl::StrFormat(
      "CUDA no longer sees the card %s. Check it with nvidia-smi, and start "
      "the server again.",
      uuid));
}

absl::StatusOr<int64_t> FreeBytes(int index) {
  Card card = {.index = index};
  Measure(card);
  if (!card.problem.empty()) return absl::UnavailableError(card.problem);
  return card.free_bytes;
}

absl::Status SleepWhileWaiting(int index) {
  RETURN_IF_ERROR(CheckDriver(cudaSetDevice(index)));
  return CheckDriver(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
}

absl::StatusOr<std::string> CardName(int index) {
  cudaDeviceProp properties = {};
  RETURN_IF_ERROR(CheckDriver(cudaGetDeviceProperties(&properties, index)));
  return properties.name;
}

absl::StatusOr<bool> IsVirtual(int index) {
  ASSIGN_OR_RETURN(const std::string name, CardName(index));
  return name.starts_with("Virtual ");
}

}  // namespace motley::cuda

// The cards that CUDA sees, and whether this build can run on them.

#ifndef MOTLEY_KERNELS_CUDA_CARDS_H_
#define MOTLEY_KERNELS_CUDA_CARDS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley::cuda {

struct Card {
  // CUDA's own number, which is also llama.cpp's: the fastest card comes first,
  // unless CUDA_VISIBLE_DEVICES or CUDA_DEVICE_ORDER says otherwise.
  int index = 0;
  std::string uuid;  // As CUDA_VISIBLE_DEVICES takes it.
  std::string name;
  int sm = 0;  // The compute capability, such as 61.
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // With CUDA and cuBLAS up.
  // From pinned host memory, as measured. 0 if that failed.
  int64_t link_bytes_per_second = 0;
  // Why it cannot be used, and the remedy. Empty if it can.
  std::string problem;
};

// Starts CUDA on each card in turn and shuts it down again, so no backend may
// exist. With no driver there are no cards, and that is no error.
absl::StatusOr<std::vector<Card>> ListCards();

// The index that a card has in this process.
absl::StatusOr<int> FindCard(absl::string_view uuid);

// As in Card, but beside all that this process holds now.
absl::StatusOr<int64_t> FreeBytes(int index);

// From now on, threads that wait for the card sleep instead of spinning.
absl::Status SleepWhileWaiting(int index);

absl::StatusOr<std::string> CardName(int index);

// Whether it is one of the tests' virtual cards, which are far too slow for
// real sizes.
absl::StatusOr<bool> IsVirtual(int index);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_CARDS_H_

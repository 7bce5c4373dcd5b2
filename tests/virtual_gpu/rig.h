// The installed cards, and the settings that hold for all of them.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_RIG_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_RIG_H_

#include <cuda_runtime.h>

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/virtual_gpu/cards.h"
#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley::virtual_gpu {

struct Rig {
  bool has_driver = false;
  std::vector<Card> cards;  // The visible ones. A "device" is an index.
  // Bytes of shared memory, by device and kernel.
  std::map<std::pair<int, const void*>, int> shared_limits;
  bool backwards = false;
  bool meters = false;
  std::string broken_instruction;
  // Events read a clock on which a copy between host and card takes as long as
  // the card's link would. This is how far it is ahead of the real one.
  std::chrono::duration<double> clock_lead = {};
  Counts counts;
};

// Every entry point holds this throughout. It guards all of the virtual GPU.
[[nodiscard]] std::unique_lock<std::recursive_mutex> Lock();

Rig& TheRig();

// As in CUDA, each host thread has its own, and starts with 0.
int CurrentDevice();

// Fails if there is no such card.
cudaError_t CheckDevice(int device = CurrentDevice());

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_RIG_H_

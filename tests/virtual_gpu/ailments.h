// Cards that fail on cue, from the file that MOTLEY_VIRTUAL_AILMENT names. It
// is read at each call, so a test can break and mend a card under a running
// server. docs/virtual-gpu.md has the format. Callers hold the Lock().

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_AILMENTS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_AILMENTS_H_

#include <cuda_runtime.h>

#include <cstddef>

#include "tests/virtual_gpu/cards.h"

namespace motley::virtual_gpu {

// cudaErrorLaunchFailure. As on a card, all later work fails too.
inline constexpr auto kLaunchFailure = static_cast<cudaError_t>(719);

bool HasFallenOff(const Card& card);
// How much of the current card's memory other programs leave to this one.
size_t UncrowdedBytes();

// Each is asked before the current card does such a thing.
cudaError_t SufferAllocation();
cudaError_t SufferLaunch();
cudaError_t SufferUpload(const void* host, size_t bytes);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_AILMENTS_H_

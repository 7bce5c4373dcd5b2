// Runs a kernel's threads, as fibers of the calling host thread.
//
// Blocks run one after another. In a block, the first thread that can run does,
// until it ends or has to meet others; backwards, the last. So of two accesses
// that no meeting orders, each comes first in one of the two directions.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_THREADS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_THREADS_H_

#include <cuda_runtime.h>

namespace motley::virtual_gpu {

void RunGrid(const cudaLaunchConfig_t& config, const Call& call,
             bool backwards);

// Does a warp's common work. `items` has what each lane in `mask` brought.
using Completion = void (*)(void* const* items, unsigned mask);

// Returns once all lanes in `mask` have come to `site` with the same mask, and
// `complete` has run.
void MeetWarp(unsigned mask, Site site, void* item, Completion complete);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_THREADS_H_

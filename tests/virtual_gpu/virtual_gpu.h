// The virtual GPU, as a test sees it. docs/virtual-gpu.md lists its rules.
//
// What CUDA would refuse, it refuses with the same error, and says why on
// stderr. What a card would let pass with an undefined result is a fault: it
// names the rule and aborts. Any thread may call; calls run one at a time.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_VIRTUAL_GPU_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_VIRTUAL_GPU_H_

#include <cstdint>
#include <string_view>

namespace motley::virtual_gpu {

// Replaces the cards, which at first are those of MOTLEY_VIRTUAL_CARDS, with a
// list such as "p100,p104:64M". CUDA_VISIBLE_DEVICES is read again. All device
// memory and streams must have been freed.
void Install(std::string_view cards);

// Runs the last block, warp and lane first, from the next launch on. So does
// MOTLEY_VIRTUAL_BACKWARDS=1. A missing barrier may show in only one order.
void RunThreadsBackwards(bool backwards);

// Makes every card get "dp4a", "hfma2" or "mma" wrong, or with "" none of them.
// So does MOTLEY_VIRTUAL_BROKEN.
void BreakInstruction(std::string_view name);

// Starts or stops the count of `bytes_on_device`, which slows kernels down.
void MeterTraffic(bool on);

// Kernels and products count when they run, in graphs too, and so do copies.
struct Counts {
  int64_t kernels = 0;
  int64_t graph_launches = 0;
  int64_t blas_calls = 0;
  int64_t host_waits = 0;   // Synchronising calls, and pageable copies.
  int64_t allocations = 0;  // Of device memory and of pinned memory.
  int64_t bytes_to_host = 0;
  int64_t bytes_to_device = 0;
  int64_t bytes_on_device = 0;  // That kernels touch; see meter.h.
};

// Returns what has happened since the last call.
Counts TakeCounts();

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_VIRTUAL_GPU_H_

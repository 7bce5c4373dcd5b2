// Rearranges weights from a file's layout into that of layout.h.

#ifndef MOTLEY_KERNELS_CPU_PACK_H_
#define MOTLEY_KERNELS_CPU_PACK_H_

#include <cstddef>

#include "kernels/cpu/layout.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/weight_source.h"

namespace motley::cpu {

// `out` must be zeroed, and have room for all of the source's matrices.
void Pack(const WeightSource& source, ThreadPool& pool, std::byte* out);

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_PACK_H_

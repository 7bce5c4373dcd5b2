#include "kernels/cuda/yardstick_kernels.h"

#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

// That each thread has in flight at once.
constexpr int kLoads = 4;

__global__ void FillKernel(uint32_t* words, int64_t count) {
  if (Item() >= count) return;
  uint32_t bits = static_cast<uint32_t>(Item()) * 0x9e3779b1;
  bits = (bits ^ bits >> 15) * 0x85ebca6b;
  words[Item()] = (bits & 0x87ff87ff) | 0x30003000;
}

__global__ void ReadKernel(uint4* pieces, int64_t count) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x * kLoads + Thread();
  uint4 loaded[kLoads] = {};
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int64_t at = first + i * blockDim.x;
    if (at < count) loaded[i] = pieces[at];
  }
  uint32_t bits = 0;
#pragma unroll
  for (const uint4& piece : loaded) {
    bits |= piece.x | piece.y | piece.z | piece.w;
  }
  // The noise never has all bits set, but the compiler cannot know.
  if (bits == ~0U) pieces[first].x = 0;
}

}  // namespace

void FillWithNoise(Device& device, std::span<uint32_t> words) {
  Launch(device, FillKernel, GridFor(words.size()), words.data(), words.size());
}

void ReadThrough(Device& device, std::span<uint32_t> words) {
  const int64_t pieces = words.size_bytes() / sizeof(uint4);
  Launch(device, ReadKernel, GridFor(DivideRoundingUp(pieces, kLoads)),
         reinterpret_cast<uint4*>(words.data()), pieces);
}

}  // namespace motley::cuda

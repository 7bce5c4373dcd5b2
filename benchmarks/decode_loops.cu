// The inner loop of kernels/cuda/matvec.cu, in a kernel of its own for each
// type, so that count_all_types.py can tell them apart. Nothing launches these.

#include "kernels/cuda/matvec_dots.h"

namespace motley::cuda {

// The last two arguments only put their values in the kernel's name: a tile's
// size, and the turns of a loop over its runs.
template <Arch kArch, typename Format, int kTokens, int kTileBytes, int kTurns>
__global__ void __launch_bounds__(256, 2)
    DecodeLoop(Weights weights, int slices, int token_bytes, int step_bytes,
               float* out) {
  const std::byte* staged = SharedMemory<std::byte>() + Thread() * step_bytes;
  TileAddress<Format> address(weights, 0, Thread(), 0);
  float sums[kTokens] = {};
#pragma unroll 1
  for (int tile = Thread(); tile < weights.cols; tile += slices) {
    AddTile<DotFor<kArch>>(address, staged, token_bytes, sums);
    address.Advance(slices);
    staged += step_bytes;
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) out[Thread() * kTokens + t] = sums[t];
}

template <typename Format, int kTokens>
auto DecodeLoopOf() {
  return &DecodeLoop<ArchOf(MOTLEY_SM), Format, kTokens,
                     CardTile<Format>::kBlocks * sizeof(typename Format::Block),
                     8 / kUnrolledRuns<Format, kTokens>>;
}

void NameDecodeLoops(void (**loops)(Weights, int, int, int, float*)) {
  AllFormats::ForEach([&]<typename Format>(Format) {
    *loops++ = DecodeLoopOf<Format, 1>();
    *loops++ = DecodeLoopOf<Format, 4>();
  });
}

}  // namespace motley::cuda

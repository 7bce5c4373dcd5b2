// Products of quantised panels and int8 activations.
//
// Within a block the arithmetic is in integers, so it is exact in any order.
// Each block then adds to a float sum by the same two operations on every path,
// which is why one input and a whole prompt give the same bits.

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

// A panel is two vectors tall.
constexpr int kHalves = kPanelRows / kLanes;
// As many inputs as have room for their sums in registers.
constexpr int kRegisterInputs = 4;
constexpr int kLineBytes = 64;

using PanelSums = Floats[kHalves];

// Undoes Quads::Put() for one half of a panel.
template <int kBits, int kQuads>
MOTLEY_INLINE Words GetQuad(const Quads<kBits, kQuads>& quads, int index,
                            int half) {
  constexpr uint32_t kBytes = 0x01010101;
  const auto word = [&](int at) {
    return LoadAs<Words>(&quads.words[at][half * kLanes]);
  };
  if constexpr (kBits == 8) {
    return word(index);
  } else if constexpr (kBits == 4) {
    return word(index / 2) >> (index % 2 * 4) & 15 * kBytes;
  } else if constexpr (kBits == 5) {
    const int first = index / 8 * 5;
    const int bit = index % 8;
    const Words top = word(first + 4);
    return (word(first + bit / 2) >> (bit % 2 * 4) & 15 * kBytes) |
           ((bit < 4 ? top << (4 - bit) : top >> (bit - 4)) & 16 * kBytes);
  } else {
    const int first = index / 4 * 3;
    if (index % 4 < 3) return word(first + index % 4) & 63 * kBytes;
    return (word(first) >> 6 & 0x03 * kBytes) |
           (word(first + 1) >> 4 & 0x0c * kBytes) |
           (word(first + 2) >> 2 & 0x30 * kBytes);
  }
}

// A block's scales, in the form in which they are multiplied.
template <Quantised Format>
struct Scales {
  MOTLEY_INLINE explicit Scales(const PackedBlock<Format>& block) {
    MOTLEY_UNROLL
    for (int h = 0; h < kHalves; ++h) {
      scale[h] = Load(&block.scale[h * kLanes]);
      if constexpr (Format::kHasMins) {
        min_scale[h] = -Load(&block.min_scale[h * kLanes]);
      }
      if constexpr (Format::kGroups == 1) {
        groups[0][h] = Shorts{} + 1;
      } else {
        constexpr int kFirstOffset = Format::kHasMins ? Format::kGroups / 4 : 0;
        MOTLEY_UNROLL
        for (int g = 0; g < Format::kGroups; ++g) {
          groups[g][h] =
              WidenBytes(GetQuad(block.group_scales, g / 4, h), g % 4, g % 4);
          if (g % 2 == 1) continue;
          offsets[g / 2][h] =
              WidenBytes(GetQuad(block.group_scales, kFirstOffset + g / 4, h),
                         g % 4, g % 4 + 1);
        }
      }
    }
  }

  Floats scale[kHalves];
  Floats min_scale[kHalves];                // Negated.
  Shorts groups[Format::kGroups][kHalves];  // Each twice in its lane.
  // What the sums of two groups' inputs are multiplied by: their minimums, or
  // in a format with a zero point, their scales.
  Shorts offsets[(Format::kGroups + 1) / 2][kHalves];
};

// Applies the zero points, minimums and scales to one block's dot products.
template <Quantised Format>
MOTLEY_INLINE Floats FinishBlock(const Scales<Format>& scales, int half,
                                 const Int8Block<Format::kWeights>& input,
                                 Ints dots, Floats sum) {
  Ints offset = {};
  if constexpr (Format::kGroups > 1) {
    const int16_t* sums =
        Format::kGroup == 16 ? input.sums_of_16 : input.sums_of_32;
    MOTLEY_UNROLL
    for (int g = 0; g < Format::kGroups; g += 2) {
      offset += DotShorts(scales.offsets[g / 2][half],
                          As<Shorts>(SplatWord(sums + g)));
    }
  } else if constexpr (Format::kBits < 8) {
    offset += input.sums_of_32[0];
  }
  sum = MulAdd(ToFloats(dots - offset * Format::kZero),
               scales.scale[half] * input.scale, sum);
  if constexpr (Format::kHasMins) {
    sum = MulAdd(ToFloats(offset), scales.min_scale[half] * input.scale, sum);
  }
  return sum;
}

// Adds block `index` of a panel to the sums of `kInputs` inputs. `codes` are
// the block's own, or the same widened to bytes. Meanwhile it prefetches
// `kLines` cache lines from `ahead` on with each run of codes.
template <Quantised Format, int kInputs, int kLines, typename Run>
MOTLEY_INLINE void AddBlock(const Run* codes, const Scales<Format>& scales,
                            const void* const* inputs, int index,
                            const std::byte* ahead, PanelSums* sums) {
  using Input = Int8Block<Format::kWeights>;
  // So many quads' products add up without overflowing a short.
  constexpr int kChain = Format::kBits == 8 ? 1 : 128 >> Format::kBits;
  static_assert(4 * kChain <= Format::kGroup);

  const Input* blocks[kInputs];
  MOTLEY_UNROLL
  for (int n = 0; n < kInputs; ++n) {
    blocks[n] = static_cast<const Input*>(inputs[n]) + index;
  }
  Ints dots[kInputs][kHalves] = {};
#pragma GCC unroll 1
  for (int64_t run = 0; run < PackedBlock<Format>::kRuns; ++run) {
    MOTLEY_UNROLL
    for (int line = 0; line < kLines; ++line) {
      __builtin_prefetch(ahead + (run * kLines + line) * kLineBytes);
    }
    Shorts chains[kInputs][kHalves];
    MOTLEY_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      const Words weights[kHalves] = {GetQuad(codes[run], quad, 0),
                                      GetQuad(codes[run], quad, 1)};
      const int64_t group =
          run * (32 / Format::kGroup) + quad * 4 / Format::kGroup;
      MOTLEY_UNROLL
      for (int n = 0; n < kInputs; ++n) {
        const Words input = SplatWord(&blocks[n]->values[run * 32 + quad * 4]);
        MOTLEY_UNROLL
        for (int h = 0; h < kHalves; ++h) {
          Shorts chain = Format::kBits == 8 ? DotSignedBytes(weights[h], input)
                                            : DotBytes(weights[h], input);
          if (quad % kChain != 0) chain += chains[n][h];
          KeepInRegister(chain);
          chains[n][h] = chain;
          if ((quad + 1) % kChain != 0) continue;
          Ints total = dots[n][h] + DotShorts(chain, scales.groups[group][h]);
          KeepInRegister(total);
          dots[n][h] = total;
        }
      }
    }
  }
  MOTLEY_UNROLL
  for (int n = 0; n < kInputs; ++n) {
    MOTLEY_UNROLL
    for (int h = 0; h < kHalves; ++h) {
      sums[n][h] = FinishBlock(scales, h, *blocks[n], dots[n][h], sums[n][h]);
    }
  }
}

template <Quantised Format>
const PackedBlock<Format>* PanelAt(const Tile& tile, int panel) {
  return reinterpret_cast<const PackedBlock<Format>*>(tile.panels +
                                                      panel * tile.panel_bytes);
}

void StorePanel(const Tile& tile, int panel, const PanelSums* sums) {
  for (int n = 0; n < tile.count; ++n) {
    for (int h = 0; h < kHalves; ++h) {
      const int row = panel * kPanelRows + h * kLanes;
      float* out = tile.outputs[n] + tile.first_output + row;
      const int count = tile.rows - row;
      Store(tile.accumulate ? sums[n][h] + Load(out, count) : sums[n][h], out,
            count);
    }
  }
}

// A few inputs: memory sets the pace. Codes are unpacked in registers, and
// several far-apart panels are read at once, since a core's prefetcher runs
// only so far ahead on any one stream.
template <Quantised Format, int kInputs>
void MultiplyFew(const Tile& tile) {
  constexpr int kStreams = 4;
  constexpr int kAheadBytes = 1024;
  constexpr int kLines = DivideRoundingUp<int>(
      sizeof(PackedBlock<Format>) / PackedBlock<Format>::kRuns, kLineBytes);
  const int panels = DivideRoundingUp(tile.rows, kPanelRows);
  const int spacing = DivideRoundingUp(panels, kStreams);
  for (int first = 0; first < spacing; ++first) {
    PanelSums sums[kStreams][kInputs] = {};
    for (int b = 0; b < tile.cols / Format::kWeights; ++b) {
      for (int s = 0, panel = first; panel < panels; ++s, panel += spacing) {
        const auto& block = PanelAt<Format>(tile, panel)[b];
        AddBlock<Format, kInputs, kLines>(
            block.codes, Scales(block), tile.inputs, b,
            reinterpret_cast<const std::byte*>(&block) + kAheadBytes, sums[s]);
      }
    }
    for (int s = 0, panel = first; panel < panels; ++s, panel += spacing) {
      StorePanel(tile, panel, sums[s]);
    }
  }
}

// Passes all inputs over one block, as many at a time as fit in registers.
template <Quantised Format, int kInputs = kRegisterInputs>
MOTLEY_INLINE void AddBlockToAll(const Quads<8, 8>* codes,
                                 const Scales<Format>& scales,
                                 const void* const* inputs, int count,
                                 int index, const std::byte* ahead,
                                 PanelSums* sums) {
  constexpr int kLines = 2;
  constexpr int kPassBytes = PackedBlock<Format>::kRuns * kLines * kLineBytes;
  const std::byte* const end = ahead + sizeof(PackedBlock<Format>);
  int n = 0;
  for (; n + kInputs <= count; n += kInputs) {
    AddBlock<Format, kInputs, kLines>(codes, scales, inputs + n, index, ahead,
                                      sums + n);
    if (ahead + kPassBytes < end) ahead += kPassBytes;
  }
  if constexpr (kInputs > 1) {
    AddBlockToAll<Format, kInputs / 2>(codes, scales, inputs + n, count - n,
                                       index, ahead, sums + n);
  }
}

// Many inputs: arithmetic sets the pace. Each block is unpacked once, into the
// first-level cache, and all inputs pass over it while the next one arrives.
template <Quantised Format>
void MultiplyMany(const Tile& tile) {
  using Block = PackedBlock<Format>;
  constexpr int kAheadBlocks = 256 / Format::kWeights;
  for (int panel = 0; panel * kPanelRows < tile.rows; ++panel) {
    PanelSums sums[kMaxTileInputs];
    std::memset(sums, 0, tile.count * sizeof(PanelSums));
    const Block* block = PanelAt<Format>(tile, panel);
    for (int b = 0; b < tile.cols / Format::kWeights; ++b, ++block) {
      alignas(kLineBytes) Quads<8, 8> bytes[Block::kRuns];
      for (int run = 0; run < Block::kRuns; ++run) {
        MOTLEY_UNROLL
        for (int i = 0; i < 8 * kHalves; ++i) {
          const Words quad = GetQuad(block->codes[run], i / 2, i % 2);
          std::memcpy(&bytes[run].words[i / 2][i % 2 * kLanes], &quad,
                      sizeof(quad));
        }
      }
      AddBlockToAll(bytes, Scales(*block), tile.inputs, tile.count, b,
                    reinterpret_cast<const std::byte*>(block + kAheadBlocks),
                    sums);
    }
    StorePanel(tile, panel, sums);
  }
}

}  // namespace

void MultiplyInt8(TensorType type, const Tile& tile) {
  WithFormat(type, [&]<typename Format>(Format) {
    if constexpr (Quantised<Format>) {
      constexpr void (*kFew[kRegisterInputs])(const Tile&) = {
          MultiplyFew<Format, 1>, MultiplyFew<Format, 2>,
          MultiplyFew<Format, 3>, MultiplyFew<Format, 4>};
      (tile.count <= kRegisterInputs ? kFew[tile.count - 1]
                                     : MultiplyMany<Format>)(tile);
    }
  });
}

}  // namespace motley::cpu::MOTLEY_ISA

// Products of quantised panels and int8 activations.
//
// Within a block the arithmetic is in integers, so it is exact in any order.
// Each block then adds to a float sum by the same two operations on every path,
// which is why one input and a whole prompt give the same bits.

#include <algorithm>

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/layout.h"
#include "kernels/quant/formats.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

// A panel is two vectors tall.
constexpr int kHalves = kPanelRows / kLanes;
constexpr int kLineBytes = 64;

using PanelSums = Floats[kHalves];

// Reads words of half a panel, as kernels/quant/format.h asks. A word is loaded
// where it is used, so that it takes no register until then.
struct HalfPanel {
  using Word = Words;

  HalfPanel(const uint32_t (*words)[kPanelRows], int half)
      : first(words[0] + half * kLanes) {}

  Words operator[](int64_t index) const {
    return LoadAs<Words>(first + index * kPanelRows);
  }
  template <int kCount>
  HalfPanel Take(int64_t index) const {
    HalfPanel rest = *this;
    rest.first += index * kPanelRows;
    return rest;
  }
  template <typename Grid>
  static Words LookUp(Words indices) {
    return Gather(kEntries<Grid>.words, indices);
  }
  template <typename Levels>
  static Words Translate(Words nibbles, int high) {
    constexpr auto kQuad = Levels::CodeQuad;
    constexpr Words kTable = {kQuad(0), kQuad(1), kQuad(2), kQuad(3),
                              kQuad(0), kQuad(1), kQuad(2), kQuad(3)};
    return PickBytes(kTable, nibbles >> 4 * high & 15 * kEachByte);
  }

  const uint32_t* first;
};

// Codes of 8 bits are multiplied signed, and so need no zero point.
template <Quantised Format>
constexpr bool kSigned = Format::kBits == 8;

template <Quantised Format>
auto CodesOf(const PackedBlock<Format>& block, int run, int half) {
  return [codes = Format::Codes(HalfPanel(block.words, half), run)](int quad) {
    return codes(quad) ^ (kSigned<Format> ? 128 * kEachByte : 0);
  };
}

// A block's codes, a quad in each word.
template <Quantised Format>
struct WideBlock {
  explicit WideBlock(const PackedBlock<Format>& block) {
    for (int run = 0; run < Format::kRuns; ++run) {
      for (int h = 0; h < kHalves; ++h) {
        const auto codes = CodesOf(block, run, h);
        MOTLEY_UNROLL
        for (int quad = 0; quad < 8; ++quad) {
          const Words word = codes(quad);
          std::memcpy(&words[8 * run + quad][h * kLanes], &word, sizeof(word));
        }
      }
    }
  }

  alignas(kLineBytes) uint32_t words[Format::kWeights / 4][kPanelRows];
};

template <Quantised Format>
auto CodesOf(const WideBlock<Format>& block, int run, int half) {
  return [words = HalfPanel(block.words + 8 * run, half)](int quad) {
    return words[quad];
  };
}

// A block's scales, in the form in which they are multiplied.
template <Quantised Format>
struct Scales {
  // Those that one block of inputs meets.
  static constexpr int kValues = Int8BlockValues(Format::kWeights);
  static constexpr int kGroups = kValues / Format::kGroup;

  explicit Scales(const PackedBlock<Format>& block) {
    MOTLEY_UNROLL
    for (int h = 0; h < kHalves; ++h) {
      scale[h] = Load(&block.scale[h * kLanes]) * Format::kUnit;
      if constexpr (Format::kHasMins) {
        min_scale[h] = -Load(&block.min_scale[h * kLanes]);
      }
      if constexpr (Format::kGroupWords > 0) {
        const HalfPanel words(block.words + Format::kFirstGroupWord, h);
        constexpr int kFirstOffset = Format::kHasMins ? kGroups / 4 : 0;
        MOTLEY_UNROLL
        for (int g = 0; g < kGroups; ++g) {
          groups[g][h] =
              WidenBytes(Format::GroupQuad(words, g / 4), g % 4, g % 4);
          if (g % 2 == 1) continue;
          offsets[g / 2][h] = WidenBytes(
              Format::GroupQuad(words, kFirstOffset + g / 4), g % 4, g % 4 + 1);
        }
      }
    }
  }

  // Twice in each lane.
  Shorts Group(int64_t g, int half) const {
    return Format::kGroupWords > 0 ? groups[g][half] : Shorts{} + 1;
  }

  // What the zero points or the minimums are multiplied by.
  Ints Offset(int half, const Int8Block<kValues>& input) const {
    const int16_t* sums =
        Format::kGroup == 16 ? input.sums_of_16 : input.sums_of_32;
    Ints offset = {};
    if constexpr (Format::kGroupWords == 0) {
      int total = 0;
      for (int g = 0; g < kGroups; ++g) total += sums[g];
      offset += total;
    } else {
      MOTLEY_UNROLL
      for (int g = 0; g < kGroups; g += 2) {
        offset +=
            DotShorts(offsets[g / 2][half], As<Shorts>(SplatWord(sums + g)));
      }
    }
    return offset;
  }

  // Applies all scales to one block of inputs' dot products.
  Floats Finish(int half, const Int8Block<kValues>& input, Ints dots,
                Floats sum) const {
    const Ints offset = kSigned<Format> ? Ints{} : Offset(half, input);
    sum = MulAdd(ToFloats(dots - offset * Format::kZero),
                 scale[half] * input.scale, sum);
    if constexpr (Format::kHasMins) {
      sum = MulAdd(ToFloats(offset), min_scale[half] * input.scale, sum);
    }
    return sum;
  }

  Floats scale[kHalves];
  Floats min_scale[kHalves];  // Negated.
  Shorts groups[kGroups][kHalves];
  // For two groups, their minimums; or with a zero point, their scales.
  Shorts offsets[(kGroups + 1) / 2][kHalves];
};

// Adds the products of one run and `kInputs` inputs to `dots`. `run` is counted
// within the inputs' blocks.
template <Quantised Format, int kInputs, typename Codes, typename Input>
void AddRun(const Codes (&codes)[kHalves], const Scales<Format>& scales,
            const Input* const (&inputs)[kInputs], int64_t run,
            Ints (&dots)[kInputs][kHalves]) {
  // So many quads' products add up without overflowing a short.
  constexpr int kChain =
      std::clamp(128 >> Format::kBits, 1, Format::kGroup / 4);
  Shorts chains[kInputs][kHalves];
  MOTLEY_UNROLL
  for (int quad = 0; quad < 8; ++quad) {
    const Words weights[kHalves] = {codes[0](quad), codes[1](quad)};
    const int64_t group =
        run * (kRunWeights / Format::kGroup) + quad * 4 / Format::kGroup;
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      const Words input =
          SplatWord(&inputs[n]->values[run * kRunWeights + quad * 4]);
      MOTLEY_UNROLL
      for (int h = 0; h < kHalves; ++h) {
        Shorts chain = kSigned<Format> ? DotSignedBytes(weights[h], input)
                                       : DotBytes(weights[h], input);
        if (quad % kChain != 0) chain += chains[n][h];
        KeepInRegister(chain);
        chains[n][h] = chain;
        if ((quad + 1) % kChain != 0) continue;
        Ints total = dots[n][h] + DotShorts(chain, scales.Group(group, h));
        KeepInRegister(total);
        dots[n][h] = total;
      }
    }
  }
}

// Adds block `index` of a panel, packed or wide, to the sums of `kInputs`
// inputs. With each run it prefetches `kLines` more cache lines from `ahead`.
template <Quantised Format, int kInputs, int kLines, typename Block>
void AddBlock(const Block& block, const Scales<Format>& scales,
              const void* const* inputs, int index, const std::byte* ahead,
              PanelSums* sums) {
  constexpr int kValues = Scales<Format>::kValues;
  constexpr int kParts = Format::kWeights / kValues;
  constexpr int kRuns = kValues / kRunWeights;
#pragma GCC unroll 1
  for (int part = 0; part < kParts; ++part) {
    const Int8Block<kValues>* own[kInputs];
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      own[n] = static_cast<const Int8Block<kValues>*>(inputs[n]) +
               index * kParts + part;
    }
    Ints dots[kInputs][kHalves] = {};
#pragma GCC unroll 1
    for (int run = 0; run < kRuns; ++run) {
      const int at = part * kRuns + run;
      MOTLEY_UNROLL
      for (int line = 0; line < kLines; ++line) {
        __builtin_prefetch(ahead + (at * kLines + line) * kLineBytes);
      }
      const decltype(CodesOf(block, 0, 0)) codes[kHalves] = {
          CodesOf(block, at, 0), CodesOf(block, at, 1)};
      AddRun(codes, scales, own, run, dots);
    }
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      MOTLEY_UNROLL
      for (int h = 0; h < kHalves; ++h) {
        sums[n][h] = scales.Finish(h, *own[n], dots[n][h], sums[n][h]);
      }
    }
  }
}

template <Quantised Format>
const PackedBlock<Format>* PanelAt(const Tile& tile, int panel) {
  return reinterpret_cast<const PackedBlock<Format>*>(tile.panels +
                                                      panel * tile.panel_bytes);
}

[[gnu::noinline]] void StorePanel(const Tile& tile, int panel,
                                  const PanelSums* sums) {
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
[[gnu::flatten]] void MultiplyFew(const Tile& tile) {
  constexpr int kStreams = 4;
  constexpr int kAheadBytes = 1024;
  constexpr int kLines = DivideRoundingUp<int>(
      sizeof(PackedBlock<Format>) / Format::kRuns, kLineBytes);
  const int panels = DivideRoundingUp(tile.rows, kPanelRows);
  const int spacing = DivideRoundingUp(panels, kStreams);
  for (int first = 0; first < spacing; ++first) {
    PanelSums sums[kStreams][kInputs] = {};
    for (int b = 0; b < tile.cols / Format::kWeights; ++b) {
      for (int s = 0, panel = first; panel < panels; ++s, panel += spacing) {
        const auto& block = PanelAt<Format>(tile, panel)[b];
        AddBlock<Format, kInputs, kLines>(
            block, Scales(block), tile.inputs, b,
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
void AddBlockToAll(const WideBlock<Format>& block, const Scales<Format>& scales,
                   const void* const* inputs, int count, int index,
                   const std::byte* ahead, PanelSums* sums) {
  constexpr int kLines = 2;
  constexpr int kPassBytes = Format::kRuns * kLines * kLineBytes;
  const std::byte* const end = ahead + sizeof(PackedBlock<Format>);
  int n = 0;
  for (; n + kInputs <= count; n += kInputs) {
    AddBlock<Format, kInputs, kLines>(block, scales, inputs + n, index, ahead,
                                      sums + n);
    if (ahead + kPassBytes < end) ahead += kPassBytes;
  }
  if constexpr (kInputs > 1) {
    AddBlockToAll<Format, kInputs / 2>(block, scales, inputs + n, count - n,
                                       index, ahead, sums + n);
  }
}

// Many inputs: arithmetic sets the pace. Each block is unpacked once, into the
// first-level cache, and all inputs pass over it while the next one arrives.
template <Quantised Format>
[[gnu::flatten]] void MultiplyMany(const Tile& tile) {
  using Block = PackedBlock<Format>;
  constexpr int kAheadBlocks = 256 / Format::kWeights;
  for (int panel = 0; panel * kPanelRows < tile.rows; ++panel) {
    PanelSums sums[kMaxTileInputs];
    std::memset(sums, 0, tile.count * sizeof(PanelSums));
    const Block* block = PanelAt<Format>(tile, panel);
    for (int b = 0; b < tile.cols / Format::kWeights; ++b, ++block) {
      AddBlockToAll(WideBlock(*block), Scales(*block), tile.inputs, tile.count,
                    b, reinterpret_cast<const std::byte*>(block + kAheadBlocks),
                    sums);
    }
    StorePanel(tile, panel, sums);
  }
}

template <Quantised Format, int kInputs>
void Multiply(const Tile& tile) {
  if constexpr (kInputs == 0) {
    MultiplyMany<Format>(tile);
  } else if (tile.count == kInputs) {
    MultiplyFew<Format, kInputs>(tile);
  } else {
    Multiply<Format, kInputs - 1>(tile);
  }
}

}  // namespace

void MultiplyInt8(TensorType type, const Tile& tile) {
  WithFormat(type, [&]<typename Format>(Format) {
    if constexpr (Quantised<Format>) {
      // Points of a grid leave no registers for a second input.
      Multiply<Format, Gridded<Format> ? 1 : kRegisterInputs>(tile);
    }
  });
}

}  // namespace motley::cpu::MOTLEY_ISA

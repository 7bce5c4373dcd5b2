// Products of quantised panels and int8 activations.
//
// Within a block the arithmetic is in integers, so it is exact in any order.
// Each block then adds to a float sum by the same two operations on every path,
// which is why one input and a whole prompt give the same bits.

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/inner/bands.h"
#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/layout.h"
#include "kernels/quant/formats.h"

#ifdef MOTLEY_ISA_AVX512
#include "kernels/cpu/inner/grid_permute.h"
#else
#include "kernels/cpu/inner/grid_gather.h"
#endif

namespace motley::cpu::MOTLEY_ISA {
namespace {

// Whether a chain has a whole lane for each sum, or half of one.
constexpr bool kLongChains = std::is_same_v<Chain, Ints>;

// Two products of 8-bit codes would overflow a short, so there they are
// multiplied signed, and need no zero point.
template <Quantised Format>
constexpr bool kSigned = Format::kBits == 8 && !kLongChains;

// A function from a quad's place in the run to its codes.
template <Quantised Format, int kBands>
auto CodesOf(const PackedBands<Format, kBands>& packed, int run, int band) {
  return [codes = Format::Codes(packed.WordsOf(band), run)](int quad) {
    return codes(quad) ^ (kSigned<Format> ? 128 * kEachByte : 0);
  };
}

// The codes of a PackedBands, a quad in each word.
template <Quantised Format, int kBands>
struct WideBands {
  explicit WideBands(const PackedBands<Format, kBands>& packed) {
    MOTLEY_UNROLL
    for (int h = 0; h < kBands; ++h) {
      if constexpr (Gridded<Format>) {
        UnpackGrid(Format{}, packed.WordsOf(h), quads[h]);
      } else {
        for (int run = 0; run < Format::kRuns; ++run) {
          const auto codes = CodesOf(packed, run, h);
          MOTLEY_UNROLL
          for (int quad = 0; quad < 8; ++quad) {
            quads[h][8 * run + quad] = codes(quad);
          }
        }
      }
    }
  }

  Words quads[kBands][Format::kWeights / 4];
};

template <Quantised Format, int kBands>
auto CodesOf(const WideBands<Format, kBands>& wide, int64_t run, int band) {
  return [quads = &wide.quads[band][8 * run]](int quad) { return quads[quad]; };
}

// A block's scales, in the form in which they are multiplied.
template <Quantised Format, int kBands>
struct Scales {
  // Those that one block of inputs meets.
  static constexpr int kValues = Int8BlockValues(Format::kWeights);
  static constexpr int kGroups = kValues / Format::kGroup;
  static constexpr bool kGrouped = Format::kGroupWords > 0;

  explicit Scales(const PackedBands<Format, kBands>& packed) {
    MOTLEY_UNROLL
    for (int h = 0; h < kBands; ++h) {
      const PackedBlock<Format>& block = packed.BlockOf(h);
      const int row = FirstRowOf(h);
      scale[h] = Load(&block.scale[row]) * Format::kUnit;
      if constexpr (Format::kHasMins) {
        min_scale[h] = -Load(&block.min_scale[row]);
      }
      if constexpr (kGrouped) {
        const BandWords words =
            packed.WordsOf(h).template Take<Format::kGroupWords>(
                Format::kFirstGroupWord);
        constexpr int kFirstOffset = Format::kHasMins ? kGroups / 4 : 0;
        MOTLEY_UNROLL
        for (int g = 0; g < kGroups; ++g) {
          const Words quad = Format::GroupQuad(words, g / 4);
          groups[g][h] =
              kLongChains ? As<Chain>(As<Ints>(quad << (24 - g % 4 * 8)) >> 24)
                          : As<Chain>(WidenBytes(quad, g % 4, g % 4));
          if (g % 2 == 1) continue;
          offsets[g / 2][h] = WidenBytes(
              Format::GroupQuad(words, kFirstOffset + g / 4), g % 4, g % 4 + 1);
        }
      }
    }
  }

  // Scales a chain of group `g`. Shorts have the scale twice in each lane.
  template <typename Sums>
  Ints Scaled(Sums chain, int64_t g, int band) const {
    if constexpr (!kLongChains) {
      return DotShorts(chain, kGrouped ? groups[g][band] : Sums{} + 1);
    } else {
      return kGrouped ? chain * groups[g][band] : chain;
    }
  }

  // Adds to `total` the inputs' sums, times `factor` if there are no groups,
  // and else times their group's minimum or scale.
  Ints AddOffset(Ints total, int16_t factor, int band,
                 const Int8Block<kValues>& input) const {
    constexpr bool kShort = Format::kGroup == 16 || kValues == 32;
    const int16_t* sums = kShort ? input.sums_of_16 : input.sums_of_32;
    MOTLEY_UNROLL
    for (int g = 0; g < kValues / (kShort ? 16 : 32); g += 2) {
      total = AddDotShorts(total,
                           kGrouped ? offsets[g / 2][band] : Shorts{} + factor,
                           As<Shorts>(SplatWord(sums + g)));
    }
    return total;
  }

  // Applies all scales to one block of inputs' dot products.
  Floats Finish(int band, const Int8Block<kValues>& input, Ints dots,
                Floats sum) const {
    if constexpr (!kSigned<Format> && !Format::kHasMins) {
      dots = kGrouped ? dots - AddOffset(Ints{}, 1, band, input) * Format::kZero
                      : AddOffset(dots, -Format::kZero, band, input);
    }
    sum = MulAdd(ToFloats(dots), scale[band] * input.scale, sum);
    if constexpr (Format::kHasMins) {
      sum = MulAdd(ToFloats(AddOffset(Ints{}, 1, band, input)),
                   min_scale[band] * input.scale, sum);
    }
    return sum;
  }

  Floats scale[kBands];
  Floats min_scale[kBands];  // Negated.
  Chain groups[kGroups][kBands];
  // For two groups, their minimums; or with a zero point, their scales.
  Shorts offsets[(kGroups + 1) / 2][kBands];
};

// Adds the products of one run and `kInputs` inputs to `dots`, for band `first`
// and the next if there is one. `run` is counted within the inputs' blocks.
template <Quantised Format, int kInputs, int kBands, typename Codes,
          typename Input>
void AddRun(const Codes (&codes)[2], const Scales<Format, kBands>& scales,
            const Input* const (&inputs)[kInputs], int64_t run, int first,
            Ints (&dots)[kInputs][kBands]) {
  constexpr int kPair = std::min(kBands, 2);
  // So many quads' products add up without overflowing.
  constexpr int kChain =
      std::clamp(kLongChains ? 8 : 128 >> Format::kBits, 1, Format::kGroup / 4);
  Chain chains[kInputs][kPair];
  MOTLEY_UNROLL
  for (int quad = 0; quad < 8; ++quad) {
    const Words weights[] = {codes[0](quad), codes[1](quad)};
    const int64_t group =
        run * (kRunWeights / Format::kGroup) + quad * 4 / Format::kGroup;
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      const Words input =
          SplatWord(&inputs[n]->values[run * kRunWeights + quad * 4]);
      MOTLEY_UNROLL
      for (int h = 0; h < kPair; ++h) {
        Chain chain = AddDotBytes<kSigned<Format>>(
            quad % kChain == 0 ? Chain{} : chains[n][h], weights[h], input);
        KeepInRegister(chain);
        chains[n][h] = chain;
        if ((quad + 1) % kChain != 0) continue;
        Ints total =
            dots[n][first + h] + scales.Scaled(chain, group, first + h);
        KeepInRegister(total);
        dots[n][first + h] = total;
      }
    }
  }
}

// Adds block `index` of some bands to the sums of `kInputs` inputs, with the
// codes from `source`: `packed` itself, or its wide form.
template <Quantised Format, int kInputs, int kBands, typename Source>
void AddBlock(const PackedBands<Format, kBands>& packed, const Source& source,
              const Scales<Format, kBands>& scales, const void* const* inputs,
              int index, Floats (*sums)[kBands]) {
  constexpr int kValues = Scales<Format, kBands>::kValues;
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
    Ints dots[kInputs][kBands] = {};
#pragma GCC unroll 1
    for (int run = 0; run < kRuns; ++run) {
      const int at = part * kRuns + run;
      MOTLEY_UNROLL
      for (int h = 0; h < kBands; h += 2) {
        if constexpr (std::is_same_v<Source, PackedBands<Format, kBands>>) {
          packed.Prefetch(at, h);
        }
        const decltype(CodesOf(source, 0, 0)) codes[] = {
            CodesOf(source, at, h),
            CodesOf(source, at, std::min(h + 1, kBands - 1))};
        AddRun(codes, scales, own, run, h, dots);
      }
    }
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      MOTLEY_UNROLL
      for (int h = 0; h < kBands; ++h) {
        sums[n][h] = scales.Finish(h, *own[n], dots[n][h], sums[n][h]);
      }
    }
  }
}

// Each input's output is in a page of its own, and often in another's cache.
template <int kBands>
MOTLEY_INLINE void PrefetchOutputs(const Tile& tile, int part_row) {
  for (int n = 0; n < tile.count; ++n) {
    for (int h = 0; h < kBands; ++h) {
      __builtin_prefetch(tile.outputs[n] + tile.first_output +
                             RowOfBand<kBands>(tile, part_row, h),
                         1);
    }
  }
}

template <int kBands>
[[gnu::noinline]] void StoreBands(const Tile& tile, int part_row,
                                  const Floats (*sums)[kBands]) {
  for (int n = 0; n < tile.count; ++n) {
    for (int h = 0; h < kBands; ++h) {
      const int row = RowOfBand<kBands>(tile, part_row, h);
      float* out = tile.outputs[n] + tile.first_output + row;
      const int count = tile.rows - row;
      Store(tile.accumulate ? sums[n][h] + Load(out, count) : sums[n][h], out,
            count);
    }
  }
}

// A few inputs: memory sets the pace, and codes are unpacked in registers.
template <Quantised Format, int kInputs>
[[gnu::flatten]] void MultiplyFew(const Tile& tile) {
  constexpr int kBands = BandsFor(kInputs);
  for (int row = 0; row < PartRows<kBands>(tile); row += kPanelRows) {
    Floats sums[kInputs][kBands] = {};
    PrefetchOutputs<kBands>(tile, row);
    PackedBands<Format, kBands> packed(tile, row);
    for (int b = 0; b < tile.cols / Format::kWeights; ++b, packed.Advance()) {
      AddBlock<Format, kInputs>(packed, packed, Scales(packed), tile.inputs, b,
                                sums);
    }
    // With their address given away, the sums could not stay in registers.
    Floats copy[kInputs][kBands];
    std::memcpy(copy, sums, sizeof(copy));
    StoreBands(tile, row, copy);
  }
}

// Passes the inputs from `n` on over one block, as many at a time as fit in
// registers. So many runs of a later block have been `fetched`.
template <Quantised Format, int kInputs = kRegisterInputs, int kBands>
void AddBlockToAll(const PackedBands<Format, kBands>& packed,
                   const WideBands<Format, kBands>& wide,
                   const Scales<Format, kBands>& scales,
                   const void* const* inputs, int count, int index,
                   Floats (*sums)[kBands], int n = 0, int fetched = 0) {
  for (; n + kInputs <= count; n += kInputs) {
    for (; fetched * count < (n + kInputs) * Format::kRuns; ++fetched) {
      packed.Prefetch(fetched);
    }
    AddBlock<Format, kInputs>(packed, wide, scales, inputs + n, index,
                              sums + n);
  }
  if constexpr (kInputs > 1) {
    AddBlockToAll<Format, kInputs / 2>(packed, wide, scales, inputs, count,
                                       index, sums, n, fetched);
  }
}

// Many inputs, or a grid: arithmetic sets the pace. Each block is unpacked
// once, into the first-level cache, and all inputs pass over it.
template <Quantised Format>
[[gnu::flatten]] void MultiplyMany(const Tile& tile) {
  constexpr int kBands = 2;
  for (int row = 0; row < PartRows<kBands>(tile); row += kPanelRows) {
    Floats sums[kMaxTileInputs][kBands];
    for (int n = 0; n < tile.count; ++n) {
      for (int h = 0; h < kBands; ++h) sums[n][h] = Floats{};
    }
    PrefetchOutputs<kBands>(tile, row);
    PackedBands<Format, kBands> packed(tile, row);
    for (int b = 0; b < tile.cols / Format::kWeights; ++b, packed.Advance()) {
      AddBlockToAll(packed, WideBands(packed), Scales(packed), tile.inputs,
                    tile.count, b, sums);
    }
    StoreBands(tile, row, sums);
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
      Multiply<Format, Gridded<Format> ? 0 : kRegisterInputs>(tile);
    }
  });
}

}  // namespace motley::cpu::MOTLEY_ISA

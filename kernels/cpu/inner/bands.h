// A band is as many rows of a panel as a vector has lanes: half a panel, or
// with AVX-512 a whole one. Products mostly work on two bands at a time, so
// that an input that is broadcast is used twice.

#ifndef MOTLEY_KERNELS_CPU_INNER_BANDS_H_
#define MOTLEY_KERNELS_CPU_INNER_BANDS_H_

#include "base/units.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu::MOTLEY_ISA {

inline constexpr int kLineBytes = 64;

// How far prefetches run ahead, over all the panels that are being read. A
// core's own prefetcher has too few lines under way to cover memory's delay.
inline constexpr int kAheadBytes = 8192;

// The bands that are read side by side for so few inputs that memory sets the
// pace. Cores with AVX-512 (measured on Zen 5) read fastest from one panel.
// Older ones (Zen 3) do from two, each prefetched by only `kNearBytes`.
constexpr int BandsFor(int inputs) {
  if (kLanes == kPanelRows) return inputs == 1 ? 1 : 2;
  return inputs <= 2 ? 4 : 2;
}
inline constexpr int kNearBytes = 1024;

// The panel that has `row`. Past the end of the tile it is the last one again,
// whose sums are then dropped.
template <typename Element>
MOTLEY_INLINE const Element* PanelWith(const Tile& tile, int row) {
  const int panel = (row < tile.rows ? row : tile.rows - 1) / kPanelRows;
  return reinterpret_cast<const Element*>(tile.panels +
                                          panel * tile.panel_bytes);
}

// Reads successive words of one band.
struct BandWords {
  using Word = Words;

  Words operator[](int64_t index) const {
    auto word = LoadAs<Words>(first + index * kPanelRows);
    // With 16 registers a word is best loaded wherever it is used. With 32 it
    // is loaded once, since it may straddle two cache lines.
    if constexpr (kLanes == kPanelRows) KeepInRegister(word);
    return word;
  }
  BandWords From(int64_t index) const { return {first + index * kPanelRows}; }

  template <typename Levels>
  static Words Translate(Words nibbles, int high) {
    static constexpr auto kTable = [] {
      struct {
        uint32_t quads[kLanes];
      } table = {};
      for (int i = 0; i < kLanes; ++i) table.quads[i] = Levels::CodeQuad(i % 4);
      return table;
    }();
    return PickBytes(As<Words>(kTable), nibbles >> 4 * high & 15 * kEachByte);
  }
  // Of a type with a grid: a run's signs, or in IQ1 its indices' high bits.
  template <typename Format>
  Words FlagsOf(int run) const {
    return Format::kSigned
               ? (*this)[Format::kFirstSignWord + run]
               : (*this)[Format::kFirstHighWord + run / 2] >> run % 2 * 4;
  }

  const uint32_t* first;
};

// Reads a band's block, as kernels/quant/format.h asks.
template <Quantised Format>
struct BlockWords : BandWords {
  template <int kCount>
  BandWords Take(int index) const {
    return From(PackedBlock<Format>::PlaceOf(index));
  }
};

// A tile is cut into a part for each panel of the `kBands` bands that are read
// side by side, since memory serves long streams better than neighbours.
template <int kBands>
MOTLEY_INLINE int PartRows(const Tile& tile) {
  return DivideRoundingUp(tile.rows, kBands * kLanes) * kPanelRows;
}

// Where a band starts in its panel.
constexpr int FirstRowOf(int band) { return band * kLanes % kPanelRows; }

// Where a band starts, if its panel is at `row` of its part.
template <int kBands>
MOTLEY_INLINE int RowOfBand(const Tile& tile, int row, int band) {
  return band * kLanes / kPanelRows * PartRows<kBands>(tile) + row +
         FirstRowOf(band);
}

// One block of each row of `kBands` bands, which are whole panels.
template <Quantised Format, int kBands>
class PackedBands {
 public:
  using Block = PackedBlock<Format>;
  static constexpr int kPanels = kBands * kLanes / kPanelRows;

  // Starts at the first block of the panels at `row` of each part.
  PackedBands(const Tile& tile, int row) {
    for (int p = 0; p < kPanels; ++p) {
      blocks_[p] = PanelWith<Block>(tile, p * PartRows<kBands>(tile) + row);
    }
  }

  void Advance() {
    for (auto& block : blocks_) ++block;
  }

  const Block& BlockOf(int band) const {
    return *blocks_[band * kLanes / kPanelRows];
  }
  BlockWords<Format> WordsOf(int band) const {
    return {{&BlockOf(band).words[0][FirstRowOf(band)]}};
  }

  // Asks for one run's share of later blocks, for band `first` and the next.
  // Asking for more in one burst stalls Zen 3. Unless this is inlined at once,
  // GCC takes it for a function with no effect, and drops the call.
  MOTLEY_INLINE void Prefetch(int64_t run, int first = 0) const {
    constexpr int kPair = kBands == 1 ? 1 : 2;
    constexpr int kRunBytes = sizeof(Block) / Format::kRuns;
    constexpr int kBytes =
        kBands > 2 ? kNearBytes
                   : RoundUp<int>(kAheadBytes / kPanels, sizeof(Block));
    MOTLEY_UNROLL
    for (int band = 0; band < kPair; band += kPanelRows / kLanes) {
      const Block* block = &BlockOf(first + band);
      MOTLEY_UNROLL
      for (int at = 0; at < kRunBytes; at += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(block) + kBytes +
                           run * kRunBytes + at);
      }
    }
  }

 private:
  const Block* blocks_[kPanels];
};

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_BANDS_H_

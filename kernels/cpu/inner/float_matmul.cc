// Products with F32, F16 and BF16 panels. Attention runs on these too.

#include "kernels/cpu/inner/bands.h"
#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/layout.h"
#include "kernels/quant/formats.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

// Computes `kPanels` panels from `row` on for `kInputs` inputs from `first` on,
// with all sums in registers.
template <typename Element, int kPanels, int kInputs>
void MultiplyInRegisters(const Tile& tile, int row, int first) {
  constexpr int kVectors = kPanels * kPanelRows / kLanes;
  constexpr int kAheadCols =
      kAheadBytes / (kPanels * kPanelRows * sizeof(Element));
  const Element* panels[kPanels];
  MOTLEY_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    panels[p] = PanelWith<Element>(tile, row + p * kPanelRows);
  }
  const auto for_each_sum = [&](auto visit) __attribute__((always_inline)) {
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      MOTLEY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int at = row + v * kLanes;
        visit(n, v, tile.outputs[first + n] + tile.first_output + at,
              tile.rows - at);
      }
    }
  };

  Floats sums[kInputs][kVectors];
  for_each_sum([&](int n, int v, const float* out, int count) {
    sums[n][v] = tile.accumulate ? Load(out, count) : Floats{};
  });
  // Prefetches would mostly overshoot a short panel, such as the cache has.
  const bool prefetches = tile.panel_bytes > 2 * kAheadBytes;
  for (int64_t col = 0; col < tile.cols; ++col) {
    if (prefetches) {
      int64_t ahead = col + kAheadCols;
      // The panels right behind this one are being read beside it.
      if (ahead >= tile.cols) ahead += (kPanels - 1) * int64_t{tile.cols};
      MOTLEY_UNROLL
      for (const Element* panel : panels) {
        __builtin_prefetch(panel + ahead * kPanelRows);
      }
    }
    Floats weights[kVectors];
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = Load(&panels[v * kLanes / kPanelRows]
                               [col * kPanelRows + v * kLanes % kPanelRows]);
    }
    MOTLEY_UNROLL
    for (int n = 0; n < kInputs; ++n) {
      const Floats input =
          Splat(static_cast<const float*>(tile.inputs[first + n])[col]);
      MOTLEY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[n][v] = MulAdd(weights[v], input, sums[n][v]);
      }
    }
  }
  for_each_sum([&](int n, int v, float* out, int count) {
    Store(sums[n][v], out, count);
  });
}

template <typename Element>
void Multiply(const Tile& tile) {
  constexpr int kPanels = 2 * kLanes / kPanelRows;  // Two bands.
  int row = 0;
  // Few inputs need more panels, to have enough independent sums under way.
  if constexpr (kPanels == 1) {
    for (; tile.count == 1 && row + 3 * kPanelRows < tile.rows;
         row += 4 * kPanelRows) {
      MultiplyInRegisters<Element, 4, 1>(tile, row, 0);
    }
    for (; tile.count <= 2 && row + kPanelRows < tile.rows;
         row += 2 * kPanelRows) {
      (tile.count == 1 ? MultiplyInRegisters<Element, 2, 1>
                       : MultiplyInRegisters<Element, 2, 2>)(tile, row, 0);
    }
  }

  constexpr int kMostInputs = 6;
  constexpr void (*kByInputs[kMostInputs])(const Tile&, int, int) = {
      MultiplyInRegisters<Element, kPanels, 1>,
      MultiplyInRegisters<Element, kPanels, 2>,
      MultiplyInRegisters<Element, kPanels, 3>,
      MultiplyInRegisters<Element, kPanels, 4>,
      MultiplyInRegisters<Element, kPanels, 5>,
      MultiplyInRegisters<Element, kPanels, 6>};
  const int passes = DivideRoundingUp(tile.count, kMostInputs);
  for (; row < tile.rows; row += kPanels * kPanelRows) {
    for (int first = 0, left = passes; left > 0; --left) {
      const int inputs = (tile.count - first) / left;
      kByInputs[inputs - 1](tile, row, first);
      first += inputs;
    }
  }
}

}  // namespace

void MultiplyFloats(TensorType type, const Tile& tile) {
  WithFormat(type, [&]<typename Format>(Format) {
    if constexpr (!Quantised<Format>) Multiply<typename Format::Block>(tile);
  });
}

}  // namespace motley::cpu::MOTLEY_ISA

// Products with F32, F16 and BF16 panels. Attention runs on these too.

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/layout.h"
#include "kernels/quant/formats.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

// Computes `kPanels` panels from `row` on for `kInputs` inputs from `first` on,
// with all sums in registers.
template <typename Element, int kPanels, int kInputs>
void MultiplyInRegisters(const Tile& tile, int row, int first) {
  constexpr int kVectors = kPanels * kPanelRows / kLanes;
  const Element* panels[kPanels];
  MOTLEY_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    panels[p] = reinterpret_cast<const Element*>(
        tile.panels + (row / kPanelRows + p) * tile.panel_bytes);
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
  for (int64_t col = 0; col < tile.cols; ++col) {
    Floats weights[kVectors];
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = Load(&panels[v / 2][col * kPanelRows + v % 2 * kLanes]);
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
  int row = 0;
  // Few inputs need more panels, to have enough independent sums under way.
  if (tile.count == 1) {
    for (; row + 3 * kPanelRows < tile.rows; row += 4 * kPanelRows) {
      MultiplyInRegisters<Element, 4, 1>(tile, row, 0);
    }
  } else if (tile.count == 2) {
    for (; row + kPanelRows < tile.rows; row += 2 * kPanelRows) {
      MultiplyInRegisters<Element, 2, 2>(tile, row, 0);
    }
  }

  constexpr int kMostInputs = 6;
  constexpr void (*kByInputs[kMostInputs])(const Tile&, int, int) = {
      MultiplyInRegisters<Element, 1, 1>, MultiplyInRegisters<Element, 1, 2>,
      MultiplyInRegisters<Element, 1, 3>, MultiplyInRegisters<Element, 1, 4>,
      MultiplyInRegisters<Element, 1, 5>, MultiplyInRegisters<Element, 1, 6>};
  const int passes = DivideRoundingUp(tile.count, kMostInputs);
  for (; row < tile.rows; row += kPanelRows) {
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

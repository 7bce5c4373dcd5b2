#include "kernels/cpu/pack.h"

#include <algorithm>
#include <cstring>

#include "base/units.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu {
namespace {

uint32_t QuadAt(const void* bytes, int index) {
  uint32_t quad = 0;
  std::memcpy(&quad, static_cast<const char*>(bytes) + index * sizeof(quad),
              sizeof(quad));
  return quad;
}

template <Quantised Format>
void PackBlock(const typename Format::Block& block, int row,
               PackedBlock<Format>& out) {
  static_assert(sizeof(out) == kPanelRows * sizeof(block));
  const auto unpacked = Format::Unpack(block);
  out.scale[row] = unpacked.scale;
  if constexpr (Format::kHasMins) out.min_scale[row] = unpacked.min_scale;
  if constexpr (Format::kGroups > 1) {
    constexpr int kQuads = Format::kGroups / 4;
    for (int i = 0; i < kQuads; ++i) {
      out.group_scales.Put(i, row, QuadAt(unpacked.group_scales, i));
      if constexpr (Format::kHasMins) {
        out.group_scales.Put(kQuads + i, row, QuadAt(unpacked.group_mins, i));
      }
    }
  }
  for (int run = 0; run < out.kRuns; ++run) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      out.codes[run].Put(i, row,
                         QuadAt(unpacked.codes, run * 8 + i) ^ out.kSignFlips);
    }
  }
}

template <typename Format>
void PackPanel(const WeightSource& source, int matrix, Range rows,
               std::byte* panel) {
  const std::byte* stored[kPanelRows];
  for (int r = 0; r < rows.size(); ++r) {
    stored[r] = source.row(matrix, rows.begin + r);
  }
  const int blocks = source.cols / Format::kWeights;
  for (int b = 0; b < blocks; ++b) {
    for (int r = 0; r < rows.size(); ++r) {
      typename Format::Block block;
      std::memcpy(&block, stored[r] + b * sizeof(block), sizeof(block));
      if constexpr (Quantised<Format>) {
        PackBlock(block, r, reinterpret_cast<PackedBlock<Format>*>(panel)[b]);
      } else {
        reinterpret_cast<decltype(block)*>(panel)[b * kPanelRows + r] = block;
      }
    }
  }
}

}  // namespace

void Pack(const WeightSource& source, ThreadPool& pool, std::byte* out) {
  const int rows = source.rows();
  const int panels = DivideRoundingUp(rows, kPanelRows);
  const int64_t panel_bytes = PanelBytes(source.type, source.cols);
  WithFormat(source.type, [&]<typename Format>(Format) {
    pool.ParallelFor(source.matrices * panels, [&](int index, int /*thread*/) {
      const int first = index % panels * kPanelRows;
      PackPanel<Format>(source, index / panels,
                        {first, std::min(first + kPanelRows, rows)},
                        out + index * panel_bytes);
    });
  });
}

}  // namespace motley::cpu

#include "kernels/cpu/pack.h"

#include <algorithm>
#include <cstring>

#include "base/units.h"
#include "kernels/cpu/layout.h"
#include "kernels/quant/formats.h"

namespace motley::cpu {
namespace {

template <Quantised Format>
void PackBlock(const typename Format::Block& block, int row,
               PackedBlock<Format>& out) {
  static_assert(sizeof(out) == kPanelRows * Format::kPackedBytes);
  const auto packed = Format::Pack(Format::Unpack(block));
  out.scale[row] = packed.scale;
  if constexpr (Format::kHasMins) out.min_scale[row] = packed.min_scale;
  for (int i = 0; i < Format::kWords; ++i) {
    out.words[PackedBlock<Format>::PlaceOf(i)][row] = packed.words[i];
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

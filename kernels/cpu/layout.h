// How the CPU keeps weights and activations.
//
// A matrix is cut into panels of 16 rows, and a panel's rows are interleaved so
// that each lane of a vector belongs to one row. An input is then broadcast to
// all lanes, and each lane ends up with a finished output. No sum ever runs
// across lanes, so an output's order of sums is simply the order of its inputs,
// whatever else is computed beside it.
//
// A panel of floats is [cols][16], and a quantised one is a run of
// PackedBlocks. Cards read this layout too, when they borrow experts
// (kernels/cuda/repack.cu).

#ifndef MOTLEY_KERNELS_CPU_LAYOUT_H_
#define MOTLEY_KERNELS_CPU_LAYOUT_H_

#include <cstdint>
#include <type_traits>

#include "base/units.h"
#include "kernels/quant/formats.h"

namespace motley::cpu {

inline constexpr int kPanelRows = 16;

inline int64_t PanelBytes(TensorType type, int cols) {
  return kPanelRows * PackedBytesOf(type, cols);
}

// Each matrix is padded to whole panels.
inline int64_t PackedMatrixBytes(TensorType type, int rows, int cols) {
  return DivideRoundingUp(rows, kPanelRows) * PanelBytes(type, cols);
}

// A Format::Packed of each of a panel's rows.
template <Quantised Format>
struct PackedBlock {
  struct Absent {};

  // Group scales and top bits, which a kernel needs from the first run on, move
  // before the codes: memory is fastest when it is read strictly in order. A
  // block with a grid is unpacked all at once.
  static constexpr int PlaceOf(int word) {
    constexpr int kCodes =
        Gridded<Format> ? Format::kWords : Format::kRuns * Format::kRunWords;
    return word < kCodes ? word + Format::kWords - kCodes : word - kCodes;
  }

  typename Format::Scale scale[kPanelRows];
  [[no_unique_address]] std::conditional_t<Format::kHasMins, Half[kPanelRows],
                                           Absent> min_scale;
  uint32_t words[Format::kWords][kPanelRows];  // By PlaceOf().
};

// How many activations share a scale, for weights in blocks of so many.
constexpr int Int8BlockValues(int block_weights) {
  return block_weights == 256 ? 256 : 32;
}

// Activations rounded to int8. The sums pay for the weights' zero points and
// minimums once a group, not once a value.
template <int kValues>
struct Int8Block {
  int8_t values[kValues];  // From -127 to 127.
  float scale;
  int16_t sums_of_16[kValues / 16];
  int16_t sums_of_32[kValues / 32];
};

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_LAYOUT_H_

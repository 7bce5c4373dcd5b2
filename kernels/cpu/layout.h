// How the CPU keeps weights and activations.
//
// A matrix is cut into panels of 16 rows, and a panel's rows are interleaved so
// that each lane of a vector belongs to one row. An input is then broadcast to
// all lanes, and each lane ends up with a finished output. No sum ever runs
// across lanes, so an output's order of sums is simply the order of its inputs,
// whatever else is computed beside it.
//
// A panel of floats is [cols][16]. A quantised one is a run of PackedBlocks,
// and takes the same number of bytes as in the file. Cards read this layout
// too, when they borrow experts (kernels/cuda/repack.cu).

#ifndef MOTLEY_KERNELS_CPU_LAYOUT_H_
#define MOTLEY_KERNELS_CPU_LAYOUT_H_

#include <cstdint>
#include <type_traits>

#include "base/units.h"
#include "kernels/quant/formats.h"

namespace motley::cpu {

inline constexpr int kPanelRows = 16;

inline int64_t PanelBytes(TensorType type, int cols) {
  return kPanelRows * BytesOf(type, cols);
}

// Each matrix is padded to whole panels.
inline int64_t PackedMatrixBytes(TensorType type, int rows, int cols) {
  return DivideRoundingUp(rows, kPanelRows) * PanelBytes(type, cols);
}

// For each row of a panel, `kQuads` runs of four small integers. A quad fills
// the four bytes of a lane, and the quads share those bytes like this:
//
//   8 bits  one quad a word
//   4 bits  two quads a word, the first in the low nibbles
//   5 bits  eight quads in five words: four of nibbles, then one of top bits
//   6 bits  four quads in three words: three in the low bits, and the fourth
//           in the bits that those leave, its lowest pair first
template <int kBits, int kQuads>
struct Quads {
  static_assert(kBits == 4 || kBits == 5 || kBits == 6 || kBits == 8);
  static constexpr uint32_t kBytes = 0x01010101;

  // `quad` has a value in the low kBits of each byte. The words start as zero.
  void Put(int index, int row, uint32_t quad) {
    if constexpr (kBits == 8) {
      words[index][row] = quad;
    } else if constexpr (kBits == 4) {
      words[index / 2][row] |= quad << (index % 2 * 4);
    } else if constexpr (kBits == 5) {
      const int first = index / 8 * 5;
      words[first + index % 8 / 2][row] |= (quad & 15 * kBytes)
                                           << (index % 2 * 4);
      words[first + 4][row] |= (quad >> 4 & kBytes) << (index % 8);
    } else if (index % 4 < 3) {
      words[index / 4 * 3 + index % 4][row] |= quad;
    } else {
      for (int pair = 0; pair < 3; ++pair) {
        words[index / 4 * 3 + pair][row] |= (quad >> (2 * pair) & 3 * kBytes)
                                            << 6;
      }
    }
  }

  constexpr uint32_t Get(int index, int row) const {
    if constexpr (kBits == 8) {
      return words[index][row];
    } else if constexpr (kBits == 4) {
      return words[index / 2][row] >> (index % 2 * 4) & 15 * kBytes;
    } else if constexpr (kBits == 5) {
      const int first = index / 8 * 5;
      return (words[first + index % 8 / 2][row] >> (index % 2 * 4) &
              15 * kBytes) |
             (words[first + 4][row] >> (index % 8) & kBytes) << 4;
    } else {
      const int first = index / 4 * 3;
      if (index % 4 < 3) return words[first + index % 4][row] & 63 * kBytes;
      return (words[first][row] >> 6 & 3 * kBytes) |
             (words[first + 1][row] >> 4 & 12 * kBytes) |
             (words[first + 2][row] >> 2 & 48 * kBytes);
    }
  }

  uint32_t words[kQuads * kBits / 8][kPanelRows];
};

// Takes the place of a member that a format does without.
template <int kTag>
struct Absent {};

// One block of each of a panel's rows.
template <Quantised Format>
struct PackedBlock {
  // Codes come in runs of 32 weights. Those of 8 bits are stored signed.
  static constexpr int kRuns = Format::kWeights / 32;
  static constexpr uint32_t kSignFlips = Format::kBits == 8 ? 0x80808080 : 0;
  // Six-bit group scales and then as many minimums, or else signed scales.
  using GroupScales =
      std::conditional_t<Format::kHasMins, Quads<6, Format::kGroups / 2>,
                         Quads<8, (Format::kGroups + 3) / 4>>;

  Half scale[kPanelRows];
  [[no_unique_address]] std::conditional_t<Format::kHasMins, Half[kPanelRows],
                                           Absent<0>> min_scale;
  [[no_unique_address]] std::conditional_t<(Format::kGroups > 1), GroupScales,
                                           Absent<1>> group_scales;
  Quads<Format::kBits, 8> codes[kRuns];
};

// Activations rounded to int8, in blocks as long as the weights' own. The sums
// pay for the weights' zero points and minimums once a group, not once a value.
template <int kValues>
struct Int8Block {
  int8_t values[kValues];  // From -127 to 127.
  float scale;
  int16_t sums_of_16[kValues / 16];
  int16_t sums_of_32[kValues / 32];
};

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_LAYOUT_H_

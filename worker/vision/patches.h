#ifndef MOTLEY_WORKER_VISION_PATCHES_H_
#define MOTLEY_WORKER_VISION_PATCHES_H_

#include <array>
#include <vector>

#include "absl/types/span.h"
#include "base/range.h"
#include "kernels/operands.h"
#include "model/architectures/encoder_spec.h"
#include "model/images/image.h"

namespace motley {

// Cuts an image into the encoder's input, on the host. Patches are numbered
// cell by cell; the cells go row by row, and so do the patches within one.
class PatchCutter {
 public:
  // Copies what it needs. It makes room for `chunk_patches` at a time.
  PatchCutter(const EncoderSpec& encoder, int chunk_patches);

  // `image` must consist of whole cells.
  void SetImage(Image image);
  int patches() const { return rows_ * cols_; }

  // Each of these has an entry for each patch, until it is called again.

  // The patch's row on axis 0, and its column on axis 1.
  absl::Span<const Position> Positions(Range patches);
  // Its normalised pixels: [colour, y, x].
  absl::Span<const float> Pixels(Range patches);
  // Its vector from the table of positions, which is stretched bilinearly until
  // its corners lie on the image's corner patches.
  absl::Span<const float> PositionVectors(Range patches);

 private:
  struct Place {
    int row = 0;
    int col = 0;
  };

  Place PlaceOf(int patch) const;

  const int patch_side_;
  const int cell_side_;
  const int grid_side_;
  const int width_;
  // What each byte of each colour enters as.
  std::array<std::array<float, 256>, EncoderSpec::kColours> levels_ = {};
  std::vector<float> table_;  // [grid_side, grid_side, width]

  Image image_;
  int rows_ = 0;  // Of patches.
  int cols_ = 0;

  std::vector<Position> positions_;
  std::vector<float> pixels_;
  std::vector<float> vectors_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_VISION_PATCHES_H_

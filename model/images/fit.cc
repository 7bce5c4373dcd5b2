#include "model/images/fit.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "model/images/resize.h"

namespace motley {

// The order of operations is that of transformers' smart_resize(), since a
// last bit can decide a whole row of cells.
ImageSize FittedSize(ImageSize size, const ImageRules& rules) {
  const double cell = rules.cell_pixels;
  const double pixels = static_cast<double>(size.width) * size.height;
  const double most = rules.max_tokens;
  const double least = std::clamp(rules.min_tokens, 1, rules.max_tokens);

  // Sorted, so that an image has as many cells on its side as upright.
  const auto [short_side, long_side] = std::minmax(size.width, size.height);
  double across = std::nearbyint(short_side / cell);
  double along = std::nearbyint(long_side / cell);
  if (across * along > most) {
    const double shrink = std::sqrt(pixels / (most * cell * cell));
    across = std::max(1.0, std::floor(short_side / shrink / cell));
    along = std::max(1.0, std::floor(long_side / shrink / cell));
  } else if (across * along < least) {
    const double grow = std::sqrt(least * cell * cell / pixels);
    across = std::ceil(short_side * grow / cell);
    along = std::ceil(long_side * grow / cell);
  }
  // Rounding up can pass the limit, which transformers allows. An encoder has
  // memory for no more.
  across = std::min(across, std::floor(std::sqrt(most)));
  along = std::min(along, std::floor(most / across));

  const int shorter = static_cast<int>(across * cell);
  const int longer = static_cast<int>(along * cell);
  return size.width < size.height ? ImageSize{shorter, longer}
                                  : ImageSize{longer, shorter};
}

Image FitImage(const Image& image, const ImageRules& rules) {
  const ImageSize size = FittedSize({image.width, image.height}, rules);
  return ResizeImage(image, size.width, size.height);
}

absl::StatusOr<int> CountImageTokens(absl::string_view file,
                                     const ImageRules& rules) {
  ASSIGN_OR_RETURN(const ImageSize stored, MeasureImage(file));
  const ImageSize size = FittedSize(stored, rules);
  return (size.width / rules.cell_pixels) * (size.height / rules.cell_pixels);
}

}  // namespace motley

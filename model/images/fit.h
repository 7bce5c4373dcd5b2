// Brings an image to a size that an encoder takes, as Qwen's image processor
// in transformers does. `rules` must have positive cells and a positive
// max_tokens, which wins over min_tokens.

#ifndef MOTLEY_MODEL_IMAGES_FIT_H_
#define MOTLEY_MODEL_IMAGES_FIT_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/images/decode.h"
#include "model/images/image.h"

namespace motley {

// Rounds each side to whole cells. If those are too few or too many, scales
// both sides alike first. The result never has more than max_tokens cells.
ImageSize FittedSize(ImageSize size, const ImageRules& rules);

// Stretches `image`, which must not be empty, to its FittedSize().
Image FitImage(const Image& image, const ImageRules& rules);

// The cells that `file` has once decoded and fitted, from its header alone.
// Fails as MeasureImage() does.
absl::StatusOr<int> CountImageTokens(absl::string_view file,
                                     const ImageRules& rules);

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_FIT_H_

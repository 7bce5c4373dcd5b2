// Cameras store pixels as the sensor lay, and note in EXIF how to turn them.

#ifndef MOTLEY_MODEL_IMAGES_ORIENTATION_H_
#define MOTLEY_MODEL_IMAGES_ORIENTATION_H_

#include "absl/strings/string_view.h"
#include "model/images/image.h"

namespace motley {

// Comes before EXIF data in JPEG, and by a common mistake in other formats.
inline constexpr absl::string_view kExifPrefix("Exif\0\0", 6);

// Returns EXIF's orientation, 1 to 8. Data that are damaged or name none give
// 1, which is upright.
int OrientationIn(absl::string_view exif);

Image TurnUpright(Image stored, int orientation);

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_ORIENTATION_H_

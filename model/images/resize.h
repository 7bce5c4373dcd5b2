#ifndef MOTLEY_MODEL_IMAGES_RESIZE_H_
#define MOTLEY_MODEL_IMAGES_RESIZE_H_

#include "model/images/image.h"

namespace motley {

// Stretches `image` with an antialiased bicubic filter: first across and then
// down, rounding to bytes after each, as torchvision does. No side may be 0.
Image ResizeImage(const Image& image, int width, int height);

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_RESIZE_H_

#ifndef MOTLEY_MODEL_IMAGES_IMAGE_H_
#define MOTLEY_MODEL_IMAGES_IMAGE_H_

#include <cstdint>
#include <vector>

namespace motley {

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3], from the top left.
};

// What an encoder takes: whole square cells, each of which becomes a token.
struct ImageRules {
  int cell_pixels = 0;  // Along a side.
  int min_tokens = 0;
  int max_tokens = 0;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_IMAGE_H_

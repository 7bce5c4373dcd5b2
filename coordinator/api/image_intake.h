#ifndef MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_
#define MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/units.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/request.h"
#include "coordinator/engine/engine.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

// How the models that take images write one. The pad is repeated for each cell.
inline constexpr char kImageStart[] = "<|vision_start|>";
inline constexpr char kImagePad[] = "<|image_pad|>";
inline constexpr char kImageEnd[] = "<|vision_end|>";

// Where an image goes in a prompt.
struct ImagePlace {
  const Attachments::File* file = nullptr;
  int64_t first_token = 0;
  int tokens = 0;
};

// Appends to `prompt`, which holds the first text of `cut`, each image's tokens
// and the text after it. It reads only the files' headers.
absl::StatusOr<std::vector<ImagePlace>> LayOutImages(
    const Attachments::Cut& cut, const ImageRules& rules,
    const Tokenizer& tokenizer, std::vector<int32_t>& prompt);

// Turns files into embeddings, in bounded memory however many requests come at
// once. Any thread may call.
class ImageIntake {
 public:
  // Sets the images of `request`, which must not outlive the intake. They count
  // against the memory for as long as it lives.
  absl::Status Encode(absl::Span<const ImagePlace> places,
                      const ImageRules& rules, Engine& engine, Wanted wanted,
                      Request& request);

 private:
  Allowance decoders_{2};             // Of images at their full size.
  Allowance scaled_bytes_{2 * kGiB};  // Their pixels and embeddings.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_

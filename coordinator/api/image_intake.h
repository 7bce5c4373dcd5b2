#ifndef MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_
#define MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "base/units.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/request.h"
#include "coordinator/engine/engine.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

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
// once. A file whose embeddings the engine still has is not decoded again. Any
// thread may call, always with the same engine.
class ImageIntake {
 public:
  // Sets the images of `request`, which must not outlive the intake. They count
  // against the memory for as long as it lives.
  absl::Status Encode(absl::Span<const ImagePlace> places,
                      const ImageRules& rules, Engine& engine, Wanted wanted,
                      Request& request);

 private:
  using Digest = std::array<uint8_t, 32>;  // A file's SHA-256.

  std::shared_ptr<const EncodedImage> Recall(const Digest& file,
                                             Engine& engine);
  void Remember(const Digest& file, int32_t id);
  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeFile(
      const ImagePlace& place, const ImageRules& rules, Engine& engine,
      Wanted wanted);

  Allowance decoders_{2};  // Of images at their full size.
  // Of scaled ones, until they are encoded.
  Allowance pixel_bytes_{256 * kMiB};
  // Embeddings are held until the answer ends, so requests with few have their
  // own line, in which no long chat stands.
  Allowance small_request_bytes_{512 * kMiB};
  Allowance large_request_bytes_{2 * kGiB};

  absl::Mutex mutex_;
  absl::flat_hash_map<Digest, int32_t> ids_ ABSL_GUARDED_BY(mutex_);
  std::deque<Digest> oldest_first_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_IMAGE_INTAKE_H_

#ifndef MOTLEY_COORDINATOR_ENGINE_IMAGE_CACHE_H_
#define MOTLEY_COORDINATOR_ENGINE_IMAGE_CACHE_H_

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "coordinator/scheduler/token_request.h"
#include "model/images/image.h"

namespace motley {

// Remembers the images that were used last, since every turn of a chat sends
// them again. An image's id is remembered far longer than its vectors, so that
// the prompt cache still knows it. Different images never get the same id.
// One thread at a time may call.
class ImageCache {
 public:
  // The width, and the SHA-256 of the pixels.
  using Key = std::tuple<int, std::array<uint8_t, 32>>;
  static Key KeyOf(const Image& image);

  // It keeps `max_bytes` of vectors, but at least the latest image's, and the
  // ids of `max_ids` more images.
  ImageCache(int64_t max_bytes, int max_ids)
      : max_bytes_(max_bytes), max_ids_(max_ids) {}

  // Null if its vectors are not here.
  std::shared_ptr<const EncodedImage> Find(const Key& key);
  std::shared_ptr<const EncodedImage> Find(int32_t id);

  // Gives an image that Find() has missed its id, and keeps it. Fails only when
  // the ids have run out.
  absl::StatusOr<std::shared_ptr<const EncodedImage>> Add(const Key& key,
                                                          EncodedImage image);

 private:
  struct Entry {
    Key key;
    int32_t id = 0;
    std::shared_ptr<const EncodedImage> image;
  };

  const int64_t max_bytes_;
  const int max_ids_;
  // Each has its latest first.
  std::list<Entry> kept_;
  std::list<Entry> ids_only_;
  absl::flat_hash_map<Key, std::list<Entry>::iterator> entries_;
  absl::flat_hash_map<int32_t, std::list<Entry>::iterator> kept_by_id_;
  int64_t bytes_ = 0;
  int32_t next_id_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_IMAGE_CACHE_H_

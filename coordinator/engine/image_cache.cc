#include "coordinator/engine/image_cache.h"

#include <openssl/sha.h>

#include <iterator>
#include <limits>
#include <utility>

#include "base/units.h"

namespace motley {

ImageCache::Key ImageCache::KeyOf(const Image& image) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(image.rgb.data(), image.rgb.size(), digest.data());
  return {image.width, digest};
}

std::shared_ptr<const EncodedImage> ImageCache::Find(const Key& key) {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : Find(found->second->id);
}

std::shared_ptr<const EncodedImage> ImageCache::Find(int32_t id) {
  const auto found = kept_by_id_.find(id);
  if (found == kept_by_id_.end()) return nullptr;
  kept_.splice(kept_.begin(), kept_, found->second);
  return kept_.front().image;
}

absl::StatusOr<std::shared_ptr<const EncodedImage>> ImageCache::Add(
    const Key& key, EncodedImage image) {
  if (const auto known = entries_.find(key); known != entries_.end()) {
    kept_.splice(kept_.begin(), ids_only_, known->second);
  } else if (next_id_ < std::numeric_limits<int32_t>::max()) {
    entries_[key] = kept_.insert(kept_.begin(), {key, next_id_++});
  } else {
    return absl::ResourceExhaustedError(
        "The server has seen as many images as it can tell apart. Start it "
        "again.");
  }
  Entry& added = kept_.front();
  image.id = added.id;
  kept_by_id_[added.id] = kept_.begin();
  bytes_ += SizeInBytes(image.embeddings);
  added.image = std::make_shared<const EncodedImage>(std::move(image));

  while (bytes_ > max_bytes_ && kept_.size() > 1) {
    bytes_ -= SizeInBytes(kept_.back().image->embeddings);
    kept_.back().image = nullptr;
    kept_by_id_.erase(kept_.back().id);
    ids_only_.splice(ids_only_.begin(), kept_, std::prev(kept_.end()));
  }
  while (std::ssize(ids_only_) > max_ids_) {
    entries_.erase(ids_only_.back().key);
    ids_only_.pop_back();
  }
  return added.image;
}

}  // namespace motley

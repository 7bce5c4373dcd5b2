#ifndef MOTLEY_COORDINATOR_ENGINE_IMAGE_QUEUE_H_
#define MOTLEY_COORDINATOR_ENGINE_IMAGE_QUEUE_H_

#include <list>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "coordinator/engine/image_cache.h"
#include "coordinator/engine/waiting.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// Has images encoded, one at a time and in order of arrival, and remembers
// them. Any thread may call.
//
// Threads that spin cannot share cores, so the encoder and the steps take turns
// and each get half of the time. Arranging that here, where steps are sent,
// needs no lock among the workers, however the model is split.
class ImageQueue {
 public:
  // Where the encoder runs. One thread at a time calls. What waits gives up
  // with Cancelled once `wanted` returns false.
  class Device {
   public:
    virtual ~Device() = default;

    // Waits until the workers have loaded.
    virtual absl::Status AwaitEncoder(Wanted wanted) = 0;

    // Returns when no step is in the encoder's way. None is begun after `from`
    // or after the return, until ReleaseSteps().
    virtual absl::Status HoldSteps(absl::Time from, Wanted wanted) = 0;
    virtual void ReleaseSteps() = 0;

    // The worker's EncodeImage call. If the workers that AwaitEncoder() found
    // are gone, it fails with Internal if this call may be the cause, and else
    // with Aborted. The image is then begun again.
    virtual absl::StatusOr<internal::EncodeImageResponse> Work(
        const internal::EncodeImageRequest& request) = 0;
  };

  // `device` must outlive the queue. It remembers about as many vectors of
  // `width` as the prompt cache has tokens.
  ImageQueue(Device& device, ImageRules rules, int width, int cache_tokens);

  // See Engine::EncodeImage() and RecallImage().
  absl::StatusOr<std::shared_ptr<const EncodedImage>> Encode(const Image& image,
                                                             Wanted wanted);
  std::shared_ptr<const EncodedImage> Recall(int32_t id);

 private:
  absl::Status Check(const Image& image) const;
  absl::StatusOr<EncodedImage> ComputeThroughFaults(const Image& image,
                                                    Wanted wanted);
  absl::StatusOr<EncodedImage> Compute(const Image& image, Wanted wanted);

  Device& device_;
  const ImageRules rules_;
  const int width_;

  absl::Mutex mutex_;
  ImageCache cache_ ABSL_GUARDED_BY(mutex_);
  std::list<const Image*> line_ ABSL_GUARDED_BY(mutex_);  // The first's turn.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_IMAGE_QUEUE_H_

#ifndef MOTLEY_WORKER_VISION_IMAGE_DESK_H_
#define MOTLEY_WORKER_VISION_IMAGE_DESK_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "kernels/backend.h"
#include "motley/internal/worker.pb.h"
#include "worker/vision/encoder.h"

namespace motley {

// The plan's encoder on a backend of its own, as the worker's EncodeImage call
// uses it. Any thread may call.
class ImageDesk {
 public:
  static absl::StatusOr<std::unique_ptr<ImageDesk>> Load(
      const internal::Plan& plan, std::unique_ptr<Backend> backend);

  // See worker.proto.
  absl::Status Work(const internal::EncodeImageRequest& request,
                    internal::EncodeImageResponse& response);

  // These never wait.
  absl::string_view kernels() const { return backend_->name(); }
  int64_t busy_nanoseconds() const { return busy_nanoseconds_; }

 private:
  ImageDesk(std::unique_ptr<Backend> backend, std::unique_ptr<Encoder> encoder);

  const std::unique_ptr<Backend> backend_;
  absl::Mutex mutex_;
  const std::unique_ptr<Encoder> encoder_ ABSL_PT_GUARDED_BY(mutex_);
  std::atomic<int64_t> busy_nanoseconds_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_VISION_IMAGE_DESK_H_

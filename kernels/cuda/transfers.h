#ifndef MOTLEY_KERNELS_CUDA_TRANSFERS_H_
#define MOTLEY_KERNELS_CUDA_TRANSFERS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/device.h"

namespace motley::cuda {

// Copies between the host and the card, in stream order. CUDA copies pageable
// memory synchronously, so everything goes through a pinned buffer, and the
// host waits for the card only when that is full. Failures go to the Device.
class Transfers {
 public:
  explicit Transfers(Device& device) : device_(device) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  // Call it once, first.
  void Reserve(int64_t buffer_bytes);

  // Lets copies to and from `host` pass the buffer by, if CUDA can pin it.
  bool Pin(std::span<std::byte> host);

  // Pins `host` for kernels to use, and returns their address for it.
  void* Map(std::span<std::byte> host);

  // Unless it is pinned, `host` may change as soon as this returns.
  void Upload(const void* host, int64_t bytes, void* device);

  // `host` has the bytes after Wait().
  void Download(const void* device, int64_t bytes, void* host);

  // Waits for the stream.
  void Wait();

 private:
  struct Delivery {
    std::span<const std::byte> staged;
    std::byte* host;
  };

  bool IsPinned(const void* host, int64_t bytes) const;
  // Returns at most `bytes`, and nothing only after a failure.
  std::span<std::byte> Stage(int64_t bytes);
  void Copy(const void* from, int64_t bytes, void* to, cudaMemcpyKind kind);

  Device& device_;
  std::span<std::byte> buffer_;
  std::span<std::byte> unused_;
  std::vector<std::span<std::byte>> pinned_;
  std::vector<Delivery> deliveries_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_TRANSFERS_H_

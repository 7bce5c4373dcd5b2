#include "kernels/cuda/transfers.h"

#include <algorithm>
#include <cstring>

#include "base/units.h"

namespace motley::cuda {
namespace {

// A long upload goes in parts, so that one crosses the link while the host
// fills the next.
constexpr int64_t kPartBytes = kMiB;

}  // namespace

Transfers::~Transfers() {
  for (const std::span<std::byte> host : pinned_) {
    cudaHostUnregister(host.data());
  }
  if (!buffer_.empty()) cudaFreeHost(buffer_.data());
}

void Transfers::Reserve(int64_t buffer_bytes) {
  void* buffer = nullptr;
  if (device_.Check(cudaMallocHost(&buffer, buffer_bytes), "pin host memory")) {
    unused_ = buffer_ = {static_cast<std::byte*>(buffer),
                         static_cast<size_t>(buffer_bytes)};
  }
}

bool Transfers::Pin(std::span<std::byte> host) {
  if (host.empty()) return true;
  if (cudaHostRegister(host.data(), host.size(), cudaHostRegisterDefault) !=
      cudaSuccess) {
    cudaGetLastError();  // Forgets it.
    return false;
  }
  pinned_.push_back(host);
  return true;
}

void* Transfers::Map(std::span<std::byte> host) {
  constexpr const char* kAction = "map shared memory";
  void* mapped = nullptr;
  if (device_.Check(
          cudaHostRegister(host.data(), host.size(), cudaHostRegisterMapped),
          kAction)) {
    pinned_.push_back(host);
    device_.Check(cudaHostGetDevicePointer(&mapped, host.data(), 0), kAction);
  }
  return mapped;
}

void Transfers::Upload(const void* host, int64_t bytes, void* device) {
  if (IsPinned(host, bytes)) {
    return Copy(host, bytes, device, cudaMemcpyHostToDevice);
  }
  for (int64_t done = 0; done < bytes;) {
    const std::span<std::byte> staged = Stage(bytes - done);
    if (staged.empty()) return;
    std::memcpy(staged.data(), static_cast<const std::byte*>(host) + done,
                staged.size());
    Copy(staged.data(), std::ssize(staged),
         static_cast<std::byte*>(device) + done, cudaMemcpyHostToDevice);
    done += std::ssize(staged);
  }
}

void Transfers::Download(const void* device, int64_t bytes, void* host) {
  if (IsPinned(host, bytes)) {
    return Copy(device, bytes, host, cudaMemcpyDeviceToHost);
  }
  for (int64_t done = 0; done < bytes;) {
    const std::span<std::byte> staged = Stage(bytes - done);
    if (staged.empty()) return;
    Copy(static_cast<const std::byte*>(device) + done, std::ssize(staged),
         staged.data(), cudaMemcpyDeviceToHost);
    deliveries_.push_back({staged, static_cast<std::byte*>(host) + done});
    done += std::ssize(staged);
  }
}

void Transfers::Wait() {
  device_.Check(cudaStreamSynchronize(device_.stream), "finish its work");
  for (const auto& [staged, host] : deliveries_) {
    std::ranges::copy(staged, host);
  }
  deliveries_.clear();
  unused_ = buffer_;
}

bool Transfers::IsPinned(const void* host, int64_t bytes) const {
  const auto* begin = static_cast<const std::byte*>(host);
  return std::ranges::any_of(pinned_, [&](std::span<std::byte> pinned) {
    return begin >= pinned.data() &&
           begin + bytes <= pinned.data() + pinned.size();
  });
}

std::span<std::byte> Transfers::Stage(int64_t bytes) {
  if (unused_.empty()) Wait();
  if (device_.failure != nullptr) return {};
  const auto up_to = [&](int64_t wanted) {
    return std::min({wanted, kPartBytes, int64_t{std::ssize(unused_)}});
  };
  const std::span<std::byte> staged = unused_.first(up_to(bytes));
  unused_ = unused_.subspan(up_to(RoundUp(bytes, 64)));
  return staged;
}

void Transfers::Copy(const void* from, int64_t bytes, void* to,
                     cudaMemcpyKind kind) {
  device_.Check(cudaMemcpyAsync(to, from, bytes, kind, device_.stream),
                "copy memory");
}

}  // namespace motley::cuda

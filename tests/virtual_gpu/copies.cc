// Copies, each as late as "API synchronization behavior" in the manual of the
// CUDA runtime lets it be.

#include <cuda_runtime.h>

#include <chrono>
#include <vector>

#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/rig.h"
#include "tests/virtual_gpu/streams.h"

namespace motley::virtual_gpu {
namespace {

struct Copy {
  Copy(void* target, const void* source, size_t size)
      : to(target),
        from(source),
        bytes(size),
        to_place(PlaceOf(to, bytes)),
        from_place(PlaceOf(from, bytes)) {}

  bool to_device() const { return to_place == Place::kDevice; }
  bool from_device() const { return from_place == Place::kDevice; }
  bool pageable() const {
    return to_place == Place::kPageable || from_place == Place::kPageable;
  }
  cudaMemcpyKind kind() const {
    return static_cast<cudaMemcpyKind>(2 * from_device() + to_device());
  }

  void operator()() const {
    const auto start = std::chrono::steady_clock::now();
    if (to_device()) OpenAllocation(to, bytes);
    if (from_device()) OpenAllocation(from, bytes);
    if (!pageable() && (PlaceOf(to, bytes) != to_place ||
                        PlaceOf(from, bytes) != from_place)) {
      Fault("a graph copies memory that is no longer pinned");
    }
    memcpy(to, staged.empty() ? from : staged.data(), bytes);
    Counts& counts = TheRig().counts;
    if (kind() == cudaMemcpyHostToDevice) counts.bytes_to_device += bytes;
    if (kind() == cudaMemcpyDeviceToHost) counts.bytes_to_host += bytes;
    if (to_device() == from_device()) return;
    const Card& card = TheRig().cards[device];
    TheRig().clock_lead +=
        std::chrono::duration<double, std::micro>(
            static_cast<double>(bytes) / card.link_megabytes_per_second) -
        (std::chrono::steady_clock::now() - start);
  }

  void* to;
  const void* from;
  size_t bytes;
  Place to_place;
  Place from_place;
  int device = CurrentDevice();
  std::vector<std::byte> staged;  // A pageable source is read at the call.
};

cudaError_t EnqueueCopy(Copy copy, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind != cudaMemcpyDefault && kind != copy.kind()) {
    Fault("the direction of a copy does not match its pointers");
  }
  const auto* from = static_cast<const std::byte*>(copy.from);
  const auto* to = static_cast<const std::byte*>(copy.to);
  if (from < to + copy.bytes && to < from + copy.bytes) {
    Fault("the two ranges of a copy overlap");
  }
  if (copy.pageable() && IsCapturing(stream)) {
    Fault("a capture cannot hold a copy of pageable memory; pin it");
  }
  if (copy.kind() == cudaMemcpyHostToDevice) {
    if (const cudaError_t error = SufferUpload(from, copy.bytes)) return error;
  }
  if (copy.from_place == Place::kPageable) {
    copy.staged.assign(from, from + copy.bytes);
  }
  return Enqueue(stream, std::move(copy));
}

}  // namespace
}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = gpu::Lock();
  if (bytes == 0) return cudaSuccess;
  const gpu::Copy copy(to, from, bytes);
  // The driver may wait for these, but does not promise to.
  if (copy.pageable()) ++gpu::TheRig().counts.host_waits;
  return gpu::EnqueueCopy(copy, kind, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes,
                       cudaMemcpyKind kind) {
  const auto lock = gpu::Lock();
  if (bytes == 0) return cudaSuccess;
  const gpu::Copy copy(to, from, bytes);
  // From pageable memory to a card it waits first, and returns once the bytes
  // are staged: a non-blocking stream can still overtake them.
  if (copy.to_device() && copy.pageable()) {
    if (const cudaError_t error = cudaStreamSynchronize(nullptr)) return error;
    return gpu::EnqueueCopy(copy, kind, nullptr);
  }
  if (const cudaError_t error = gpu::EnqueueCopy(copy, kind, nullptr)) {
    return error;
  }
  return copy.kind() == cudaMemcpyDeviceToDevice
             ? cudaSuccess
             : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes,
                            cudaStream_t stream) {
  const auto lock = gpu::Lock();
  if (bytes == 0) return cudaSuccess;
  if (gpu::PlaceOf(to, bytes) != gpu::Place::kDevice) {
    return gpu::Refuse(cudaErrorInvalidValue, "only device memory can be set");
  }
  return gpu::Enqueue(stream, [=] { gpu::Fill(to, value, bytes); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

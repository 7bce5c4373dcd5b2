#include "tests/virtual_gpu/fault.h"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <utility>

#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/sanitizer.h"

namespace motley::virtual_gpu {
namespace {

// Not kPoison, or copying poison over a guard would go unseen.
constexpr std::byte kGuardByte{0xfe};

thread_local cudaError_t last_error = cudaSuccess;

void PrintRunningKernel() {
  char name[1024] = "";
  auto* address = static_cast<char*>(const_cast<void*>(running_kernel));
  Dl_info program = {};
  if (__sanitizer_symbolize_pc != nullptr) {
    // It expects a return address, and looks just before it.
    __sanitizer_symbolize_pc(address + 1, "%f", name, sizeof(name));
  } else if (dladdr(address, &program) != 0) {
    std::snprintf(name, sizeof(name), "$(addr2line -Cfe %s %#tx)",
                  program.dli_fname,
                  address - static_cast<char*>(program.dli_fbase));
  }
  std::fprintf(stderr, "  in the kernel %s\n", name);
  if (blockDim.x == 0) return;  // It has ended.
  std::fprintf(stderr, "  in block (%u, %u, %u), thread %u of %u\n", blockIdx.x,
               blockIdx.y, blockIdx.z, threadIdx.x, blockDim.x);
}

}  // namespace

void Fault(const char* format, ...) {  // NOLINT(modernize-avoid-variadic-*)
  char rule[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(rule, sizeof(rule), format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "Virtual GPU fault: %s\n", rule);
  if (running_kernel != nullptr) PrintRunningKernel();
  if (__sanitizer_print_stack_trace != nullptr) __sanitizer_print_stack_trace();
  std::abort();
}

cudaError_t Fail(cudaError_t error) { return last_error = error; }

cudaError_t Refuse(cudaError_t error, const char* rule) {
  std::fprintf(stderr, "Virtual GPU error: %s\n", rule);
  return Fail(error);
}

void SetGuard(std::span<std::byte> guard) {
  memset(guard.data(), static_cast<int>(kGuardByte), guard.size());
  if (__asan_poison_memory_region != nullptr) {
    __asan_poison_memory_region(guard.data(), guard.size());
  }
}

[[gnu::no_sanitize_address]] bool GuardIsIntact(
    std::span<const std::byte> guard) {
  const std::byte* bytes = guard.data();
  const size_t size = guard.size();
  std::byte changes{};
  for (size_t i = 0; i < size; ++i) changes |= bytes[i] ^ kGuardByte;
  return changes == std::byte{};
}

void LiftGuard(std::span<std::byte> guard) {
  if (__asan_unpoison_memory_region != nullptr) {
    __asan_unpoison_memory_region(guard.data(), guard.size());
  }
}

}  // namespace motley::virtual_gpu

cudaError_t cudaPeekAtLastError() { return motley::virtual_gpu::last_error; }

cudaError_t cudaGetLastError() {
  return std::exchange(motley::virtual_gpu::last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == motley::virtual_gpu::kLaunchFailure) {
    return "unspecified launch failure";
  }
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
      return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorIllegalState:
      return "the operation cannot be performed in the present state";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorHostMemoryAlreadyRegistered:
      return "part or all of the requested memory range is already mapped";
    case cudaErrorHostMemoryNotRegistered:
      return "pointer does not correspond to a registered memory region";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    default:
      return "an error that the virtual GPU never gives";
  }
}

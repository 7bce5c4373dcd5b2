// How broken rules are noticed and told. Fault() is in virtual_machine.h.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_FAULT_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_FAULT_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <span>

namespace motley::virtual_gpu {

// What memory holds before it is written. It reads as NaN in any float type.
inline constexpr int kPoison = 0xff;

// The kernel that this host thread is running, if any. Fault() names it.
inline thread_local const void* running_kernel = nullptr;

// Both keep `error` for cudaGetLastError() and return it. Refuse() is for the
// program's own mistakes, and prints the rule.
cudaError_t Fail(cudaError_t error);
cudaError_t Refuse(cudaError_t error, const char* rule);

// Bytes that a kernel must leave alone. AddressSanitizer, if the program has
// it, stops any access to them; otherwise a write is found afterwards.
void SetGuard(std::span<std::byte> guard);
bool GuardIsIntact(std::span<const std::byte> guard);
void LiftGuard(std::span<std::byte> guard);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_FAULT_H_

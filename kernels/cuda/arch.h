// The four generations of card that get different inner loops.

#ifndef MOTLEY_KERNELS_CUDA_ARCH_H_
#define MOTLEY_KERNELS_CUDA_ARCH_H_

#include <cstdint>

namespace motley::cuda {

enum class Arch : uint8_t {
  kSm52,  // Only fp32.
  kSm60,  // fp16 at twice the rate of fp32, but no dp4a.
  kSm61,  // dp4a. Its fp16 arithmetic runs at 1/64 of the rate: never use it.
  kSm70,  // dp4a and tensor cores. Everything newer is this too.
};

// `sm` is a compute capability such as 61.
constexpr Arch ArchOf(int sm) {
  if (sm >= 70) return Arch::kSm70;
  if (sm >= 61) return Arch::kSm61;
  return sm == 60 ? Arch::kSm60 : Arch::kSm52;
}

// nvcc compiles every instance of a kernel for every target. A kernel that is a
// template over Arch puts its body under `if constexpr (IsTarget(kArch))`, so
// that each target gets only its own loops.
constexpr bool IsTarget([[maybe_unused]] Arch arch) {
#ifdef __CUDA_ARCH__
  return arch == ArchOf(__CUDA_ARCH__ / 10);
#else
  return true;
#endif
}

// Calls `visit.operator()<arch>()`.
template <typename Visitor>
void WithArch(Arch arch, Visitor visit) {
  switch (arch) {
    case Arch::kSm52:
      return visit.template operator()<Arch::kSm52>();
    case Arch::kSm60:
      return visit.template operator()<Arch::kSm60>();
    case Arch::kSm61:
      return visit.template operator()<Arch::kSm61>();
    case Arch::kSm70:
      return visit.template operator()<Arch::kSm70>();
  }
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_ARCH_H_

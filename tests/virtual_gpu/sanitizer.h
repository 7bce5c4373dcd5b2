// AddressSanitizer's entry points, which are null in a program without it. So
// one build of the virtual GPU serves both kinds.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_SANITIZER_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_SANITIZER_H_

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void*, size_t);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, size_t);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void**, const void*, size_t);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void*, const void**,
                                                   size_t*);
[[gnu::weak]] void __sanitizer_symbolize_pc(void*, const char*, char*, size_t);
[[gnu::weak]] void __sanitizer_print_stack_trace();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_SANITIZER_H_

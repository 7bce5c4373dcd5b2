// The instructions that not every card has. virtual_machine.h declares them.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INSTRUCTIONS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INSTRUCTIONS_H_

#include <cstdint>
#include <string_view>

namespace motley::virtual_gpu {

// Sets the card that they run on, and which of them it gets wrong.
void SelectInstructions(int sm, std::string_view broken);

// Faults unless such a card computes in fp16 at a useful rate.
void RequireHalfArithmetic(int sm);

// a * b + c on the values of three halves, rounded once to a half.
uint16_t HalfFma(float a, float b, float c);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INSTRUCTIONS_H_

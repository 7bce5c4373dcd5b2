// This instruction set's entries in KernelSet, which documents them.

#ifndef MOTLEY_KERNELS_CPU_INNER_KERNELS_H_
#define MOTLEY_KERNELS_CPU_INNER_KERNELS_H_

#include "kernels/cpu/kernel_set.h"

namespace motley::cpu::MOTLEY_ISA {

void MultiplyFloats(TensorType type, const Tile& tile);
void MultiplyInt8(TensorType type, const Tile& tile);
void RoundToInt8(const float* in, int count, int block_values, void* blocks);
void RoundToHalf(const float* in, int count, Half* out);

void RmsNorm(const float* in, const float* weight, int count, float epsilon,
             float* out);
void Gate(Activation activation, const float* gate, int count, float* x);
void Blend(const float* y, float y_scale, int count, float x_scale, float* x);
SoftmaxTerms Exponentiate(float scale, int count, float* x);

void ExpandKeys(TensorType type, const std::byte* strips, int count,
                float* panels);
void ExpandValues(TensorType type, const std::byte* strips, int count,
                  float* panels);
void HadamardOfBlocks(int count, float* x);

void Convolve(const float* const* window, ConstMatrix taps, float* out);
void DeltaRule(const DeltaHead& head);

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_KERNELS_H_

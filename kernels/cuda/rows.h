// The primitives that work row by row, as Backend describes them.

#ifndef MOTLEY_KERNELS_CUDA_ROWS_H_
#define MOTLEY_KERNELS_CUDA_ROWS_H_

#include <cstdint>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

void GatherRows(Device& device, ConstMatrix in, const int32_t* rows,
                Matrix out);
// LayerNorm(), or RmsNorm() if `bias` is null.
void Norm(Device& device, ConstMatrix in, const float* weight,
          const float* bias, float epsilon, Matrix out);
void AddBias(Device& device, const float* bias, Matrix x);
void Gate(Device& device, Activation activation, ConstMatrix gate, Matrix x);
void ChooseRoutes(Device& device, ConstMatrix logits, Routes routes);
void PlaceRoutes(Device& device, Routes in, const int32_t* places,
                 int32_t* uses, Routes out);
void AddRouted(Device& device, ConstMatrix results, Routes routes, Matrix out);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_ROWS_H_

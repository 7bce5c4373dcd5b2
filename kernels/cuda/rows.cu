#include "kernels/cuda/rows.h"

#include <algorithm>

#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

__global__ void GatherRowsKernel(ConstMatrix in, const int32_t* rows,
                                 Matrix out) {
  if (Item() >= out.size()) return;
  out.data[Item()] = in.row(rows[Item() / out.cols])[Item() % out.cols];
}

// A block a row.
__global__ void RmsNormKernel(ConstMatrix in, const float* weight,
                              float epsilon, Matrix out) {
  const float* x = in.row(blockIdx.x);
  float squares = 0;
  for (int i = Thread(); i < in.cols; i += blockDim.x) {
    squares = fmaf(x[i], x[i], squares);
  }
  squares = BlockSum(squares, SharedMemory<float>());
  const float scale = rsqrtf(squares / in.cols + epsilon);
  for (int i = Thread(); i < in.cols; i += blockDim.x) {
    out.row(blockIdx.x)[i] = weight[i] * (x[i] * scale);
  }
}

__global__ void AddBiasKernel(const float* bias, Matrix x) {
  if (Item() < x.size()) x.data[Item()] += bias[Item() % x.cols];
}

__global__ void GateKernel(Activation activation, ConstMatrix gate, Matrix x) {
  if (Item() >= x.size()) return;
  const float g = gate.data[gate.cols == x.cols ? Item() : Item() / x.cols];
  x.data[Item()] *= activation == Activation::kSilu ? Silu(g) : Sigmoid(g);
}

// Orders as the logits do, with NaN above all.
__device__ uint32_t RankingKey(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);  // There is one zero.
  if (logit != logit) return 0xffffffff;
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// A block a row. Each expert counts those that beat it, which needs no rounds
// of elimination, and so takes the least time.
__global__ void ChooseRoutesKernel(ConstMatrix logits, Routes routes) {
  const float* row = logits.row(blockIdx.x);
  const int padded = RoundUp(logits.cols, 4);
  auto* keys = SharedMemory<uint32_t>();
  auto* chosen = reinterpret_cast<Route*>(keys + padded);
  for (int e = Thread(); e < padded; e += blockDim.x) {
    keys[e] = e < logits.cols ? RankingKey(row[e]) : 0;
  }
  __syncthreads();

  for (int e = Thread(); e < logits.cols; e += blockDim.x) {
    const uint32_t own = keys[e];
    int rank = 0;
    // Ties go to the lower expert.
    const auto beats = [&](uint32_t key, int other) {
      return key > (other < e ? own - 1 : own);
    };
    for (int i = 0; i < padded && rank < routes.per_row; i += 4) {
      const uint4 four = *reinterpret_cast<const uint4*>(keys + i);
      rank += beats(four.x, i) + beats(four.y, i + 1) + beats(four.z, i + 2) +
              beats(four.w, i + 3);
    }
    if (rank < routes.per_row) chosen[rank] = {e, row[e]};
  }
  __syncthreads();

  // The other experts' shares of the softmax cancel.
  for (int r = Thread(); r < routes.per_row; r += blockDim.x) {
    const auto share = [&](int i) {
      return __expf(chosen[i].weight - chosen[0].weight);
    };
    float sum = 0;
    for (int i = 0; i < routes.per_row; ++i) sum += share(i);
    routes.row(blockIdx.x)[r] = {chosen[r].expert, share(r) / sum};
  }
}

__global__ void AddRoutedKernel(ConstMatrix results, Routes routes,
                                Matrix out) {
  if (Item() >= out.size()) return;
  const int first = Item() / out.cols * routes.per_row;
  const int col = Item() % out.cols;
  float sum = out.data[Item()];
  for (int i = first; i < first + routes.per_row; ++i) {
    sum = fmaf(routes.data[i].weight, results.row(i)[col], sum);
  }
  out.data[Item()] = sum;
}

}  // namespace

void GatherRows(Device& device, ConstMatrix in, const int32_t* rows,
                Matrix out) {
  Launch(device, GatherRowsKernel, GridFor(out.size()), in, rows, out);
}

void RmsNorm(Device& device, ConstMatrix in, const float* weight, float epsilon,
             Matrix out) {
  const int warps = std::clamp(in.cols / (8 * kWarpSize), 1, 16);
  Launch(device, RmsNormKernel,
         {dim3(in.rows), warps * kWarpSize, warps * int64_t{sizeof(float)}}, in,
         weight, epsilon, out);
}

void AddBias(Device& device, const float* bias, Matrix x) {
  Launch(device, AddBiasKernel, GridFor(x.size()), bias, x);
}

void Gate(Device& device, Activation activation, ConstMatrix gate, Matrix x) {
  Launch(device, GateKernel, GridFor(x.size()), activation, gate, x);
}

void ChooseRoutes(Device& device, ConstMatrix logits, Routes routes) {
  const int64_t shared_bytes = RoundUp(logits.cols, 4) * sizeof(uint32_t) +
                               routes.per_row * sizeof(Route);
  Launch(device, ChooseRoutesKernel,
         {dim3(logits.rows), std::min(RoundUp(logits.cols, kWarpSize), 512),
          shared_bytes},
         logits, routes);
}

void AddRouted(Device& device, ConstMatrix results, Routes routes, Matrix out) {
  Launch(device, AddRoutedKernel, GridFor(out.size()), results, routes, out);
}

}  // namespace motley::cuda

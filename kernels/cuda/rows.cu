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

// A block a row. With a bias, it is a layer norm.
__global__ void NormKernel(ConstMatrix in, const float* weight,
                           const float* bias, float epsilon, Matrix out) {
  const float* x = in.row(blockIdx.x);
  float mean = 0;
  if (bias != nullptr) {
    for (int i = Thread(); i < in.cols; i += blockDim.x) mean += x[i];
    mean = BlockSum(mean, SharedMemory<float>()) / in.cols;
  }
  float squares = 0;
  for (int i = Thread(); i < in.cols; i += blockDim.x) {
    squares = fmaf(x[i] - mean, x[i] - mean, squares);
  }
  squares = BlockSum(squares, SharedMemory<float>());
  const float scale = rsqrtf(squares / in.cols + epsilon);
  for (int i = Thread(); i < in.cols; i += blockDim.x) {
    const float normed = weight[i] * ((x[i] - mean) * scale);
    out.row(blockIdx.x)[i] = bias != nullptr ? normed + bias[i] : normed;
  }
}

__global__ void AddBiasKernel(const float* bias, Matrix x) {
  if (Item() < x.size()) x.data[Item()] += bias[Item() % x.cols];
}

__global__ void GateKernel(Activation activation, ConstMatrix gate, Matrix x) {
  if (Item() >= x.size()) return;
  float g = gate.data[gate.cols == x.cols ? Item() : Item() / x.cols];
  if (activation == Activation::kGeluShare) g = GeluLogit(g);
  x.data[Item()] *= activation == Activation::kSilu ? Silu(g) : Sigmoid(g);
}

// Orders as the logits do, with NaN above all. No key is 0.
__device__ uint32_t RankingKey(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);  // There is one zero.
  if (logit != logit) return 0xffffffff;
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// A block is a warp, and takes a row. Each round strikes out the best expert
// left. A lane has neighbouring experts, so ties go to the lower one.
__global__ void ChooseRoutesKernel(ConstMatrix logits, Routes routes) {
  const float* row = logits.row(blockIdx.x);
  const int count = DivideRoundingUp(logits.cols, kWarpSize);
  const int first = Lane() * count;
  auto* chosen = SharedMemory<int32_t>();
  auto* keys = SharedMemory<uint32_t>() + routes.per_row + Lane();
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const uint32_t key =
        RankingKey(__ldg(row + min(first + i, logits.cols - 1)));
    keys[i * kWarpSize] = first + i < logits.cols ? key : 0;
  }

  for (int r = 0; r < routes.per_row; ++r) {
    uint32_t best = 0;
    int at = 0;
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      if (keys[i * kWarpSize] > best) at = i;
      best = max(best, keys[i * kWarpSize]);
    }
    const unsigned winners = __ballot_sync(kWholeWarp, best == WarpMax(best));
    if (Lane() == __ffs(winners) - 1) {
      chosen[r] = first + at;
      keys[at * kWarpSize] = 0;
    }
  }
  __syncwarp();

  // The other experts' shares of the softmax cancel.
  const auto share = [&](int r) {
    return __expf(__ldg(row + chosen[r]) - __ldg(row + chosen[0]));
  };
  float sum = 0;
  for (int r = Lane(); r < routes.per_row; r += kWarpSize) sum += share(r);
  sum = WarpSum(sum);
  for (int r = Lane(); r < routes.per_row; r += kWarpSize) {
    routes.row(blockIdx.x)[r] = {chosen[r], share(r) / sum};
  }
}

__global__ void PlaceRoutesKernel(Routes in, const int32_t* places,
                                  int32_t* uses, Routes out) {
  if (Item() >= in.size()) return;
  const Route route = in.data[Item()];
  if (uses != nullptr) atomicAdd(&uses[route.expert], 1);
  out.data[Item()] = {places[route.expert], route.weight};
}

__global__ void AddRoutedKernel(ConstMatrix results, Routes routes,
                                Matrix out) {
  if (Item() >= out.size()) return;
  const int first = Item() / out.cols * routes.per_row;
  const int col = Item() % out.cols;
  float sum = out.data[Item()];
  for (int i = first; i < first + routes.per_row; ++i) {
    if (routes.data[i].expert == kElsewhere) continue;
    sum = fmaf(routes.data[i].weight, results.row(i)[col], sum);
  }
  out.data[Item()] = sum;
}

}  // namespace

void GatherRows(Device& device, ConstMatrix in, const int32_t* rows,
                Matrix out) {
  Launch(device, GatherRowsKernel, GridFor(out.size()), in, rows, out);
}

void Norm(Device& device, ConstMatrix in, const float* weight,
          const float* bias, float epsilon, Matrix out) {
  const int warps = std::clamp(in.cols / (8 * kWarpSize), 1, 16);
  Launch(device, NormKernel,
         {dim3(in.rows), warps * kWarpSize, warps * int64_t{sizeof(float)}}, in,
         weight, bias, epsilon, out);
}

void AddBias(Device& device, const float* bias, Matrix x) {
  Launch(device, AddBiasKernel, GridFor(x.size()), bias, x);
}

void Gate(Device& device, Activation activation, ConstMatrix gate, Matrix x) {
  Launch(device, GateKernel, GridFor(x.size()), activation, gate, x);
}

void ChooseRoutes(Device& device, ConstMatrix logits, Routes routes) {
  const int64_t shared_bytes =
      (routes.per_row + RoundUp(logits.cols, kWarpSize)) * sizeof(uint32_t);
  Launch(device, ChooseRoutesKernel,
         {dim3(logits.rows), kWarpSize, shared_bytes}, logits, routes);
}

void PlaceRoutes(Device& device, Routes in, const int32_t* places,
                 int32_t* uses, Routes out) {
  Launch(device, PlaceRoutesKernel, GridFor(in.size()), in, places, uses, out);
}

void AddRouted(Device& device, ConstMatrix results, Routes routes, Matrix out) {
  Launch(device, AddRoutedKernel, GridFor(out.size()), results, routes, out);
}

}  // namespace motley::cuda

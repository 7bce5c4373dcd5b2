#include "kernels/cuda/gemm_inputs.h"

#include <cstdint>

#include "kernels/cuda/half_range.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

// In each kernel a block converts a row, and a thread four values at a time.
constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

// Columns past the row's end are 0.
__device__ __forceinline__ float4 LoadQuad(ConstMatrix in, int quad) {
  const float* row = in.row(blockIdx.x);
  const int left = in.cols - 4 * quad;
  if (left >= 4 && reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0) {
    return reinterpret_cast<const float4*>(row)[quad];
  }
  const auto value = [&](int i) { return i < left ? row[4 * quad + i] : 0; };
  return {value(0), value(1), value(2), value(3)};
}

template <typename T>
__device__ __forceinline__ T* RowOf(const Inputs& out, InputForm form) {
  return reinterpret_cast<T*>(out.pieces + int64_t{blockIdx.x} * out.lines *
                                               LinePieces(form));
}

__global__ void ToFloats(ConstMatrix in, Inputs out) {
  auto* row = RowOf<float4>(out, InputForm::kFloats);
  for (int quad = Thread(); quad < 8 * out.lines; quad += kThreads) {
    row[quad] = LoadQuad(in, quad);
  }
}

__global__ void ToHalves(ConstMatrix in, bool small, Inputs out) {
  uint32_t largest = 0;
  for (int quad = Thread(); quad < 16 * out.lines; quad += kThreads) {
    largest = max(largest, MagnitudeBits(LoadQuad(in, quad)));
  }
  auto* of_warp = SharedMemory<uint32_t>();
  largest = WarpMax(largest);
  if (Lane() == 0) of_warp[Warp()] = largest;
  __syncthreads();
  for (int i = 0; i < kWarps; ++i) largest = max(largest, of_warp[i]);

  const int excess =
      small ? ExcessExponent(largest, 5, 5) : ExcessOverHalves(largest);
  if (Thread() == 0) out.scales[blockIdx.x] = PowerOfTwo(excess);
  auto* row = RowOf<uint2>(out, InputForm::kHalves);
  for (int quad = Thread(); quad < 16 * out.lines; quad += kThreads) {
    row[quad] = NarrowQuad(LoadQuad(in, quad), PowerOfTwo(-excess));
  }
}

__global__ void ToBytes(ConstMatrix in, Inputs out) {
  constexpr int kGroupLanes = 8;
  const int quads = 16 * out.lines;
  for (int quad = Thread(); quad - Lane() < quads; quad += kThreads) {
    const float4 x = LoadQuad(in, quad);
    // A NaN or an infinity goes on in the scale, so its code does not matter.
    const float largest =
        __uint_as_float(WarpMax<kGroupLanes>(MagnitudeBits(x)));
    const float scale = largest / 127;
    const float inverse = largest > 0x1p-120F ? 127 / largest : 0;

    uint32_t codes = 0;
    int sum = 0;
    for (const float value : {x.w, x.z, x.y, x.x}) {
      const int code = __float2int_rn(value * inverse);
      codes = codes << 8 | (code & 0xff);
      sum += code;
    }
    sum = WarpSum<kGroupLanes>(sum);
    if (quad >= quads) continue;

    uint4* line = RowOf<uint4>(out, InputForm::kBytes) +
                  quad / 16 * LinePieces(InputForm::kBytes);
    reinterpret_cast<uint32_t*>(line)[quad % 16] = codes;
    if (quad % kGroupLanes == 0) {
      reinterpret_cast<float2*>(line + 4)[quad % 16 / kGroupLanes] = {
          scale, scale * static_cast<float>(sum)};
    }
  }
}

}  // namespace

Inputs ConvertInputs(Device& device, ConstMatrix in, InputForm form,
                     Workspace& workspace) {
  Inputs out = {.rows = in.rows,
                .lines = DivideRoundingUp(in.cols, LineCols(form))};
  out.pieces =
      workspace.Take<uint4>(int64_t{out.rows} * out.lines * LinePieces(form));
  const Grid grid = {dim3(in.rows), kThreads, kWarps * sizeof(uint32_t)};
  if (form == InputForm::kFloats) {
    Launch(device, ToFloats, grid, in, out);
  } else if (form == InputForm::kBytes) {
    Launch(device, ToBytes, grid, in, out);
  } else {
    out.scales = workspace.Take<float>(in.rows);
    Launch(device, ToHalves, grid, in, form == InputForm::kSmallHalves, out);
  }
  return out;
}

}  // namespace motley::cuda

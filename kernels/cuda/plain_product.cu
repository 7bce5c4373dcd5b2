#include "kernels/cuda/plain_product.h"

#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/packed.h"

namespace motley::cuda {
namespace {

template <typename Format>
__global__ void PlainProductKernel(ConstMatrix in, const Route* routes,
                                   Product product, uint32_t* progress) {
  BeatFromBlock(progress);
  const auto& [weights, out, accumulate] = product;
  if (Item() >= out.size()) return;
  const int output = Item() / out.cols;
  const int matrix = routes == nullptr ? 0 : routes[output].expert;
  if (matrix == kElsewhere) return;
  const float* x = in.row(output / (out.rows / in.rows));
  TileAddress<Format> tile(weights, matrix, Item() % out.cols, 0);
  float sum = 0;
  for (int col = 0; col < in.cols; col += 4) {
    const int quad = col % CardTile<Format>::kCols / 4;
    if (col > 0 && quad == 0) tile.Advance(1);
    const float4 w = WeightsOf(tile, quad);
    const auto at = [&](int i) { return col + i < in.cols ? x[col + i] : 0; };
    sum += w.x * at(0) + w.y * at(1) + w.z * at(2) + w.w * at(3);
  }
  out.data[Item()] = accumulate ? out.data[Item()] + sum : sum;
}

}  // namespace

void PlainProduct(Device& device, ConstMatrix in, Routes routes,
                  const Product& product) {
  WithFormat(product.weights.type, [&]<typename Format>(Format) {
    Launch(device, PlainProductKernel<Format>, GridFor(product.out.size()), in,
           routes.data, product, device.progress);
  });
}

}  // namespace motley::cuda

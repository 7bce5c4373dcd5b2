#include "kernels/cuda/gemm.h"

#include <vector>

#include "kernels/cuda/gemm_blas.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/quant/tensor_type.h"

namespace motley::cuda {
namespace {

// cuBLAS has the better inner loop, but first the weights must be unpacked to
// memory and read again: 8 times the traffic of Q4_K, in halves. The limits are
// where the two should cost the same by the cards' data sheets.
bool PrefersBlas(Arch arch, int inputs, const Weights& weights) {
  if (weights.rows < 128 || weights.cols < kLeastBlasCols) return false;
  // With sums in fp32, cuBLAS has a half of the rate of fp16 pairs on these
  // cards, or a quarter of that of dp4a.
  const bool quantised = InfoOf(weights.type).block_weights > 1;
  if (quantised && (arch == Arch::kSm60 || arch == Arch::kSm61)) return false;
  // Only through cuBLAS do these get to the tensor cores.
  if (arch == Arch::kSm70 && weights.type == TensorType::kBF16) {
    return inputs >= 48;
  }
  return inputs >= 192;
}

}  // namespace

void Gemm(Device& device, ConstMatrix in, std::span<const Product> products) {
  std::vector<Product> by_blas;
  std::vector<Product> by_tiles;
  for (const Product& product : products) {
    const bool blas = PrefersBlas(device.arch, in.rows, product.weights);
    (blas ? by_blas : by_tiles).push_back(product);
  }
  BlasGemm(device, in, by_blas);
  TiledGemm(device, in, Routes{}, by_tiles);
}

void ExpertGemm(Device& device, ConstMatrix in, Routes routes,
                std::span<const Product> products) {
  TiledGemm(device, in, routes, products);
}

}  // namespace motley::cuda

// Answers questions about a sorted list without sorting it: going down from the
// highest key, at which one do the weights pass a target? Weights are integers,
// so no answer depends on the order of the list, or of the threads.

#ifndef MOTLEY_KERNELS_CUDA_SELECT_H_
#define MOTLEY_KERNELS_CUDA_SELECT_H_

#include <cstdint>

#include "kernels/cuda/intrinsics.h"

namespace motley::cuda {

// Keys that are all different and above 0, in any order. Those outside
// [low, high] are passed over.
struct KeyList {
  // Shares the keys out among the block's threads.
  template <typename Visitor>
  __device__ __forceinline__ void ForEach(Visitor visit) const {
    constexpr int kLoads = 4;  // In flight at once.
    const int threads = static_cast<int>(blockDim.x);
#pragma unroll 1
    for (int first = Thread(); first < size; first += kLoads * threads) {
      uint64_t loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        loaded[i] = first + i * threads < size ? keys[first + i * threads] : 0;
      }
#pragma unroll
      for (const uint64_t key : loaded) {
        if (key >= low && key <= high) visit(key);
      }
    }
  }

  const uint64_t* keys;
  int size;
  uint64_t low, high;  // 0 < low <= high.
};

// A radix select. It lives in shared memory, and all of the block must call.
class Selector {
 public:
  // The highest key that, with those above it, weighs more than `target`; or
  // list.low if there is none. It reads the list at most nine times, and mostly
  // three or four.
  template <typename Weigher>
  __device__ __forceinline__ uint64_t Find(KeyList list, uint64_t target,
                                           Weigher weigh) {
    const uint64_t floor = list.low;
    do {
      const int shift = max(64 - __clzll(list.high - list.low) - kBinBits, 0);
#pragma unroll 1
      for (int i = Thread(); i < kBins; i += blockDim.x) bins_[i] = {};
      __syncthreads();
      list.ForEach([&](uint64_t key) {
        bins_[(list.high - key) >> shift].Add(weigh(key));
      });
      __syncthreads();
      if (Warp() == 0) FindBin(target);
      __syncthreads();
      if (found_.keys == 0) return floor;

      target -= found_.weight_above;
      list.high -= uint64_t{found_.bin} << shift;
      const uint64_t span = (uint64_t{1} << shift) - 1;
      if (list.high - list.low > span) list.low = list.high - span;
    } while (found_.keys > 1);

    list.ForEach([&](uint64_t key) { key_ = key; });
    __syncthreads();
    return key_;
  }

 private:
  static constexpr int kBinBits = 8;
  static constexpr int kBins = 1 << kBinBits;  // The highest keys come first.

  struct Bin {
    // Shared memory adds only 32 bits at once. With 64 the threads that meet at
    // a bin would each retry until their turn came.
    __device__ void Add(uint64_t weight) {
      atomicAdd(&keys, 1U);
      const auto low = static_cast<uint32_t>(weight);
      const bool carry = atomicAdd(&weight_low, low) > ~low;
      const auto high = static_cast<uint32_t>(weight >> 32) + carry;
      if (high != 0) atomicAdd(&weight_high, high);
    }
    __device__ uint64_t weight() const {
      return uint64_t{weight_high} << 32 | weight_low;
    }

    uint32_t keys, weight_low, weight_high;
  };

  // For one warp, whose lanes each take a run of bins.
  __device__ void FindBin(uint64_t target) {
    constexpr int kRun = kBins / kWarpSize;
    uint32_t bin = Lane() * kRun;
    uint64_t own = 0;
    for (int i = 0; i < kRun; ++i) own += bins_[bin + i].weight();
    uint64_t through = own;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint64_t before = __shfl_up_sync(kWholeWarp, through, distance);
      if (Lane() >= distance) through += before;
    }
    uint64_t above = through - own;
    if (above <= target && target < through) {
      while (above + bins_[bin].weight() <= target) {
        above += bins_[bin++].weight();
      }
      found_ = {bin, bins_[bin].keys, above};
    } else if (Lane() == kWarpSize - 1 && through <= target) {
      found_ = {};
    }
  }

  Bin bins_[kBins];
  struct {
    uint32_t bin, keys;
    uint64_t weight_above;
  } found_;
  uint64_t key_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_SELECT_H_

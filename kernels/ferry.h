// How a card borrows experts from the CPU workers that host them.

#ifndef MOTLEY_KERNELS_FERRY_H_
#define MOTLEY_KERNELS_FERRY_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/range.h"
#include "kernels/operands.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

inline constexpr int kMaxExpertHosts = 64;

// What one host has of every expert's matrix, in the layout of
// kernels/cpu/layout.h.
struct HostedSlice {
  const std::byte* data = nullptr;
  int64_t matrix_bytes = 0;
  Range rows;
  Range cols;
};

// One matrix for each expert, in the hosts' memory.
struct HostedWeights {
  int64_t matrix_bytes() const {
    int64_t bytes = 0;
    for (const HostedSlice& slice : slices) bytes += slice.matrix_bytes;
    return bytes;
  }

  Weights shape;                    // Without data.
  std::vector<HostedSlice> slices;  // They cover the matrix.
};

// Carries hosted weights to a device while its primitives run. They land in one
// of two docks as they are, and the device converts them to its own layout, so
// the host's memory holds them only once. Every call only enqueues, none may be
// recorded, and failures surface in Backend::Finish().
class Ferry {
 public:
  static constexpr int kDocks = 2;

  virtual ~Ferry() = default;

  // Lets the device read `weights` by itself; they must outlive the backend.
  // If that fails they can still be carried, but the caller waits for it.
  virtual bool Pin(const HostedWeights& weights) = 0;

  // Starts to bring some matrices, as soon as the dock has been unloaded.
  virtual void Fetch(const HostedWeights& from, Range matrices, int dock) = 0;

  // A primitive. It waits for what was fetched, and converts it to `to`.
  virtual void Unload(int dock, Weights to) = 0;

  // Replaces one matrix of `to`, with no regard to the primitives: none of them
  // may read it until Delivered(), and no fetch may be waiting to be unloaded.
  virtual void Deliver(const HostedWeights& from, int matrix, Weights to,
                       int place) = 0;

  // Whether all deliveries have arrived. It never waits.
  virtual bool Delivered() = 0;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_FERRY_H_

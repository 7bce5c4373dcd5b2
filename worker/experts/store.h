#ifndef MOTLEY_WORKER_EXPERTS_STORE_H_
#define MOTLEY_WORKER_EXPERTS_STORE_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/mapped_memory.h"
#include "kernels/ferry.h"
#include "kernels/half_layer.h"
#include "model/architectures/share.h"
#include "worker/loader.h"

namespace motley {

// A layer's gate, up and down matrices.
using HostedExperts = std::array<HostedWeights, 3>;

// The shared memory in which one expert host keeps its part of a stage's
// experts, if cards borrow them. Layers are counted from the stage's first.
class ExpertStore {
 public:
  // The host and the cards all open it, with the host's `share`. `fd` starts
  // out empty, and may be closed afterwards.
  static absl::StatusOr<ExpertStore> Open(int fd, const ModelSpec& model,
                                          Range layers, const Share& share);

  // For each expert its own number, or kElsewhere while a card has it. That
  // card's worker writes this between its steps, and the host reads it only
  // between two rounds on their board, so a step sees one state throughout.
  absl::Span<int32_t> places(int layer) const;

  // --- For the host. ---

  // `spec` is what TakeShare() leaves it.
  SwiGluLayer Fill(int layer, const SwiGluSpec& spec, Loader& loader);
  void MarkFull();

  // --- For a card. ---

  // It cannot tell that the host has died: the supervisor can.
  void AwaitFull() const;
  void AddSlices(int layer, HostedExperts& experts) const;

 private:
  struct Slice {
    int64_t offset = 0;
    int64_t matrix_bytes = 0;
    Range rows;
    Range cols;
  };
  struct Layer {
    int experts = 0;
    int64_t places_offset = 0;
    std::vector<Slice> slices;  // Three, or none.
  };

  ExpertStore() = default;

  uint32_t& full() const;

  MappedMemory memory_;
  std::vector<Layer> layers_;
  bool begun_ = false;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_EXPERTS_STORE_H_

#include "worker/experts/store.h"

#include <unistd.h>

#include <atomic>
#include <numeric>
#include <utility>
#include <variant>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cpu/layout.h"

namespace motley {

absl::StatusOr<ExpertStore> ExpertStore::Open(int fd, const ModelSpec& model,
                                              Range layers,
                                              const Share& share) {
  // Tensors are pinned one by one, and must not have a page in common.
  constexpr int64_t kLargestPage = 64 * kKiB;
  int64_t bytes = kLargestPage;  // It has the word that says "full".
  const auto take = [&](int64_t size) {
    return std::exchange(bytes, bytes + RoundUp(size, kLargestPage));
  };

  ExpertStore store;
  for (int l = 0; l < layers.size(); ++l) {
    Layer& layer = store.layers_.emplace_back();
    const Range hidden = share.layers[l].routed_hidden;
    if (hidden.size() == 0) continue;
    const SwiGluSpec& whole =
        std::get<MoeSpec>(model.blocks[layers.begin + l].feed_forward).routed;
    layer.experts = whole.up.matrices;
    layer.places_offset = take(layer.experts * int64_t{sizeof(int32_t)});
    const auto add = [&](TensorType type, Range rows, Range cols) {
      const int64_t matrix_bytes =
          cpu::PackedMatrixBytes(type, rows.size(), cols.size());
      layer.slices.push_back(
          {take(layer.experts * matrix_bytes), matrix_bytes, rows, cols});
    };
    const Range width = {0, model.width()};
    add(whole.gate.type, hidden, width);
    add(whole.up.type, hidden, width);
    add(whole.down.type, width, hidden);
  }
  if (ftruncate(fd, bytes) != 0) return SystemError("cannot share the experts");
  ASSIGN_OR_RETURN(store.memory_, MappedMemory::Shared(fd));
  return store;
}

absl::Span<int32_t> ExpertStore::places(int layer) const {
  const Layer& own = layers_[layer];
  return absl::MakeSpan(
      reinterpret_cast<int32_t*>(memory_.data() + own.places_offset),
      own.experts);
}

SwiGluLayer ExpertStore::Fill(int layer, const SwiGluSpec& spec,
                              Loader& loader) {
  // Whoever touches a page first decides its NUMA node, so this is the host's.
  if (!std::exchange(begun_, true)) memory_.UseHugePages();
  std::iota(places(layer).begin(), places(layer).end(), 0);
  const auto fill = [&](const WeightSource& source, int slice) {
    return loader.LoadToLend(
        source, memory_.data() + layers_[layer].slices[slice].offset);
  };
  return {fill(spec.gate, 0), fill(spec.up, 1), fill(spec.down, 2)};
}

void ExpertStore::MarkFull() { std::atomic_ref{full()} = 1; }

void ExpertStore::AwaitFull() const {
  while (std::atomic_ref{full()} == 0) absl::SleepFor(absl::Milliseconds(10));
}

void ExpertStore::AddSlices(int layer, HostedExperts& experts) const {
  for (int i = 0; const Slice& slice : layers_[layer].slices) {
    experts[i++].slices.push_back({memory_.data() + slice.offset,
                                   slice.matrix_bytes, slice.rows, slice.cols});
  }
}

uint32_t& ExpertStore::full() const {
  return *reinterpret_cast<uint32_t*>(memory_.data());
}

}  // namespace motley

#include "coordinator/planner/budget.h"

#include <algorithm>
#include <variant>

#include "base/units.h"
#include "kernels/card_memory.h"
#include "kernels/ferry.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

// What one allocation of `count` values takes on a card.
template <typename T>
int64_t Block(int64_t count) {
  return CardBlockBytes(count * int64_t{sizeof(T)});
}

int64_t CardCacheBytes(const ModelSpec& model, Range layers,
                       const internal::Capacity& capacity) {
  const int64_t slots = capacity.slots();
  const int pages_per_slot =
      DivideRoundingUp(capacity.sequence_tokens(), kPageTokens);
  int64_t bytes =
      Block<int32_t>(slots * pages_per_slot) + Block<SequenceRows>(slots);
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const auto& mixer = model.blocks[layer].mixer;
    if (const auto* net = std::get_if<DeltaNetSpec>(&mixer)) {
      bytes += Block<float>(slots * ConvStateFloats(*net)) +
               Block<float>(slots * MemoryFloats(*net));
    } else if (const auto* attention = std::get_if<AttentionSpec>(&mixer)) {
      const KvCache shape = KvCacheOf(*attention);
      bytes += CardBlockBytes(capacity.pages() * shape.page_bytes());
    }
  }
  return bytes;
}

// A step's input and output each have a copy on the host.
int64_t StagingBytes(const ModelSpec& model, int rows) {
  return int64_t{sizeof(float)} * 2 * model.width() * rows;
}

// A member's own part of the stream and of the logits, and its count of rounds.
int64_t GroupBytes(const ModelSpec& model, const internal::Capacity& capacity,
                   const Role& role) {
  if (!role.grouped) return 0;
  const int64_t tokens = role.splits_head ? model.head.rows() : 0;
  return Block<float>(int64_t{capacity.step_rows()} * model.width()) +
         Block<float>(capacity.slots() * tokens) + Block<uint32_t>(1);
}

}  // namespace

internal::Budget CpuBudget(const ModelSpec& model, Range layers,
                           const internal::Capacity& capacity,
                           const Role& role) {
  const Footprint footprint = FootprintOf(model, layers);
  const int64_t logits =
      layers.end == model.layers() && role.leads ? model.vocabulary() : 0;
  const int rows = capacity.step_rows();
  internal::Budget budget;
  budget.set_weight_bytes(footprint.weight_bytes);
  budget.set_cache_bytes(footprint.page_bytes * capacity.pages() +
                         footprint.state_bytes * capacity.slots());
  budget.set_scratch_bytes(
      StagingBytes(model, rows) + GroupBytes(model, capacity, role) +
      int64_t{sizeof(float)} * (footprint.scratch_floats_per_row * rows +
                                2 * logits * capacity.slots()));
  budget.set_checkpoint_bytes(footprint.state_bytes * capacity.checkpoints());
  return budget;
}

internal::Budget CardBudget(const ModelSpec& model, Range layers,
                            const internal::Capacity& capacity,
                            const Role& role) {
  const Footprint footprint = FootprintOf(model, layers);
  const int rows = capacity.step_rows();
  const int slots = capacity.slots();
  int64_t scratch_bytes =
      CardWorkspaceBytes(WorkBoundsOf(model, layers, rows, slots)) +
      Block<float>(ScratchFloats(footprint, rows)) + Block<Position>(rows) +
      Block<RotaryPair>(std::ssize(model.rotary)) +
      GroupBytes(model, capacity, role);
  if (layers.end == model.layers()) {
    // The rows that need output, and their logits.
    scratch_bytes += Block<int32_t>(slots);
    if (role.leads)
      scratch_bytes += Block<float>(int64_t{slots} * model.vocabulary());
  }
  internal::Budget budget;
  budget.set_weight_bytes(footprint.card_weight_bytes);
  budget.set_cache_bytes(CardCacheBytes(model, layers, capacity));
  budget.set_scratch_bytes(scratch_bytes);
  budget.set_checkpoint_bytes(footprint.state_bytes * capacity.checkpoints());
  budget.set_staging_bytes(StagingBytes(model, rows));
  return budget;
}

int64_t LoanScratchBytes(const Share& share, int experts) {
  const int64_t dock = CardBlockBytes(share.ferrying.dock_bytes);
  const int64_t table =
      Block<int32_t>(int64_t{share.cached_layers()} * experts);
  const int64_t stream = dock + Block<int32_t>(int64_t{2} * experts);
  return Ferry::kDocks * dock + 2 * table + (share.streams() ? stream : 0);
}

int64_t DeviceBytes(const internal::Budget& budget) {
  return budget.weight_bytes() + budget.cache_bytes() + budget.scratch_bytes();
}

int64_t CardRoom(const internal::Card& card) {
  const int64_t margin = std::min(card.total_bytes() / 16, 256 * kMiB);
  return std::max<int64_t>(card.free_bytes() - margin, 0);
}

}  // namespace motley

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

int64_t CardMixerBytes(const BlockSpec& block,
                       const internal::Capacity& capacity) {
  const auto states = [&](StateSize size) {
    return Block<float>(capacity.slots() *
                        size.FloatsWith(capacity.draft_rows()));
  };
  if (const auto* net = std::get_if<DeltaNetSpec>(&block.mixer)) {
    return states(ConvStateSize(*net)) + states(MemorySize(*net));
  }
  const auto* attention = std::get_if<AttentionSpec>(&block.mixer);
  if (attention == nullptr) return 0;
  return CardBlockBytes(capacity.pages() * KvCacheOf(*attention).page_bytes());
}

int64_t CardCacheBytes(const ModelSpec& model, Range layers,
                       const internal::Capacity& capacity) {
  const int64_t slots = capacity.slots();
  const int pages_per_slot =
      DivideRoundingUp(capacity.sequence_tokens(), kPageTokens);
  int64_t bytes =
      Block<int32_t>(slots * pages_per_slot) + Block<SequenceRows>(slots);
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    bytes += CardMixerBytes(model.blocks[layer], capacity);
  }
  if (model.drafter && layers.end == model.layers()) {
    bytes += CardMixerBytes(model.drafter->block, capacity);
  }
  return bytes;
}

// Its vectors, which two of them each row joins, and its sequences' rows.
int64_t DrafterBytes(const ModelSpec& model, Range layers,
                     const internal::Capacity& capacity) {
  if (!model.drafter || layers.end != model.layers()) return 0;
  const int slots = capacity.slots();
  const int rows = capacity.step_rows();
  return Block<float>(int64_t{DrafterVectors(slots, rows)} * model.width()) +
         Block<int32_t>(int64_t{2} * rows) + Block<int32_t>(slots) +
         Block<Position>(slots);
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
         Block<float>(HeadRowsOf(capacity) * tokens) + Block<uint32_t>(1);
}

void SetHostCopies(const Footprint& footprint,
                   const internal::Capacity& capacity,
                   internal::Budget& budget) {
  budget.set_page_bytes(footprint.page_bytes);
  budget.set_state_bytes(footprint.state_bytes);
  budget.set_checkpoint_bytes(footprint.state_bytes * capacity.checkpoints());
}

}  // namespace

int HeadRowsOf(const internal::Capacity& capacity) {
  return HeadRows(capacity.slots(), capacity.draft_rows(),
                  capacity.logit_rows());
}

int64_t CacheBytes(const Footprint& footprint,
                   const internal::Capacity& capacity) {
  return footprint.page_bytes * capacity.pages() +
         (footprint.state_bytes + footprint.log_bytes * capacity.draft_rows()) *
             capacity.slots();
}

internal::Budget CpuBudget(const ModelSpec& model, Range layers,
                           const internal::Capacity& capacity,
                           const Role& role) {
  const Footprint footprint = FootprintOf(model, layers);
  const int64_t logits =
      layers.end == model.layers() && role.leads ? model.vocabulary() : 0;
  const int rows = capacity.step_rows();
  internal::Budget budget;
  budget.set_weight_bytes(footprint.weight_bytes);
  budget.set_cache_bytes(CacheBytes(footprint, capacity));
  budget.set_scratch_bytes(
      StagingBytes(model, rows) + GroupBytes(model, capacity, role) +
      DrafterBytes(model, layers, capacity) +
      int64_t{sizeof(float)} * (footprint.scratch_floats_per_row * rows +
                                2 * logits * HeadRowsOf(capacity)));
  SetHostCopies(footprint, capacity, budget);
  return budget;
}

internal::Budget CardBudget(const ModelSpec& model, Range layers,
                            const internal::Capacity& capacity,
                            const Role& role) {
  const Footprint footprint = FootprintOf(model, layers);
  const int rows = capacity.step_rows();
  const int head_rows = HeadRowsOf(capacity);
  int64_t scratch_bytes =
      CardWorkspaceBytes(WorkBoundsOf(model, layers, rows, head_rows)) +
      Block<float>(ScratchFloats(footprint, rows)) + Block<Position>(rows) +
      Block<RotaryPair>(std::ssize(model.rotary)) +
      GroupBytes(model, capacity, role) + DrafterBytes(model, layers, capacity);
  if (layers.end == model.layers()) {
    // The rows that need output, and their logits.
    scratch_bytes += Block<int32_t>(head_rows);
    if (role.leads)
      scratch_bytes += Block<float>(int64_t{head_rows} * model.vocabulary());
  }
  internal::Budget budget;
  budget.set_weight_bytes(footprint.card_weight_bytes);
  budget.set_cache_bytes(CardCacheBytes(model, layers, capacity));
  budget.set_scratch_bytes(scratch_bytes);
  SetHostCopies(footprint, capacity, budget);
  budget.set_staging_bytes(StagingBytes(model, rows));
  return budget;
}

internal::Budget EncoderBudget(const EncoderNeeds& encoder, bool on_card) {
  internal::Budget budget;
  budget.set_weight_bytes(on_card ? encoder.card_weight_bytes
                                  : encoder.weight_bytes);
  budget.set_scratch_bytes(on_card ? encoder.card_scratch_bytes
                                   : encoder.scratch_bytes);
  budget.set_staging_bytes(encoder.staging_bytes);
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

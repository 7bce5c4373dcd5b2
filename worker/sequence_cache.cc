#include "worker/sequence_cache.h"

#include <utility>

#include "base/units.h"
#include "glog/logging.h"

namespace motley {

SequenceCache::SequenceCache(const Capacity& capacity,
                             absl::Span<std::byte> checkpoints, Loader& loader)
    : capacity_(capacity),
      pages_per_slot_(DivideRoundingUp(capacity.sequence_tokens, kPageTokens)),
      checkpoints_(checkpoints),
      page_tables_(
          loader.Allocate<int32_t>(int64_t{capacity.slots} * pages_per_slot_)),
      sequences_(loader.Allocate<SequenceRows>(capacity.slots)),
      logs_(capacity.slots) {}

KvCache SequenceCache::AddPages(KvCache shape, Loader& loader) const {
  shape.pages =
      loader.Allocate<std::byte>(capacity_.pages * shape.page_bytes());
  return shape;
}

Matrix SequenceCache::AddStates(StateSize size, Loader& loader) {
  Matrix states = {
      .rows = capacity_.slots,
      .cols = static_cast<int>(size.FloatsWith(capacity_.draft_rows))};
  states.data = loader.Allocate<float>(states.size());
  Include(states, size.floats);
  return states;
}

void SequenceCache::Include(Matrix states, int floats) {
  states_.push_back({states, floats});
}

template <typename Copy>
void SequenceCache::ForEachState(int slot, int checkpoint, Copy copy) const {
  if (checkpoint == kNoCheckpoint) return;
  const size_t checkpoint_bytes = checkpoints_.size() / capacity_.checkpoints;
  absl::Span<std::byte> host =
      checkpoints_.subspan(checkpoint * checkpoint_bytes, checkpoint_bytes);
  for (const auto& [states, floats] : states_) {
    const size_t bytes = floats * sizeof(float);
    CHECK_LE(bytes, host.size());
    copy(states.row(slot), static_cast<int64_t>(bytes), host.data());
    host.remove_prefix(bytes);
  }
}

void SequenceCache::BeginStep(Backend& backend, const Step& step) {
  std::vector<SequenceRows> rows;
  int row = 0;
  for (const StepSequence& s : step.sequences) {
    backend.Upload(s.pages.data(), SizeInBytes(s.pages),
                   &page_tables_[s.slot * pages_per_slot_ + s.first_page]);
    ForEachState(s.slot, s.restore_checkpoint,
                 [&](float* device, int64_t bytes, const std::byte* host) {
                   backend.Upload(host, bytes, device);
                 });
    rows.push_back({{row, row + s.rows},
                    s.slot,
                    s.first_index,
                    s.draft_rows,
                    s.accepted_drafts,
                    logs_[s.slot]});
    logs_[s.slot] = 1 - logs_[s.slot];
    row += s.rows;
  }
  SetRows(backend, std::move(rows));
}

void SequenceCache::SetRows(Backend& backend, std::vector<SequenceRows> rows) {
  host_sequences_ = std::move(rows);
  backend.Upload(host_sequences_.data(), SizeInBytes(host_sequences_),
                 sequences_);
}

void SequenceCache::EndStep(Backend& backend, const Step& step) const {
  for (const StepSequence& s : step.sequences) {
    ForEachState(s.slot, s.save_checkpoint,
                 [&](const float* device, int64_t bytes, std::byte* host) {
                   backend.Download(device, bytes, host);
                 });
  }
}

}  // namespace motley

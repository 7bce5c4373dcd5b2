#include "worker/sequence_cache.h"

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
      sequences_(loader.Allocate<SequenceRows>(capacity.slots)) {}

KvCache SequenceCache::AddPages(KvCache shape, Loader& loader) const {
  shape.pages =
      loader.Allocate<std::byte>(capacity_.pages * shape.page_bytes());
  return shape;
}

Matrix SequenceCache::AddStates(int floats, Loader& loader) {
  Matrix states = {.rows = capacity_.slots, .cols = floats};
  states.data = loader.Allocate<float>(states.size());
  return states_.emplace_back(states);
}

template <typename Copy>
void SequenceCache::ForEachState(int slot, int checkpoint, Copy copy) const {
  if (checkpoint == kNoCheckpoint) return;
  const size_t checkpoint_bytes = checkpoints_.size() / capacity_.checkpoints;
  absl::Span<std::byte> host =
      checkpoints_.subspan(checkpoint * checkpoint_bytes, checkpoint_bytes);
  for (const Matrix& states : states_) {
    const size_t bytes = states.cols * sizeof(float);
    CHECK_LE(bytes, host.size());
    copy(states.row(slot), static_cast<int64_t>(bytes), host.data());
    host.remove_prefix(bytes);
  }
}

void SequenceCache::BeginStep(Backend& backend, const Step& step) {
  host_sequences_.clear();
  int row = 0;
  for (const StepSequence& s : step.sequences) {
    backend.Upload(s.pages.data(), SizeInBytes(s.pages),
                   &page_tables_[s.slot * pages_per_slot_ + s.first_page]);
    ForEachState(s.slot, s.restore_checkpoint,
                 [&](float* device, int64_t bytes, const std::byte* host) {
                   backend.Upload(host, bytes, device);
                 });
    host_sequences_.push_back({{row, row + s.rows}, s.slot, s.first_index});
    row += s.rows;
  }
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

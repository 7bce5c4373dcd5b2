#include "worker/sequence_cache.h"

#include <algorithm>
#include <utility>

#include "base/progress.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {

SequenceCache::SequenceCache(const Capacity& capacity,
                             absl::Span<std::byte> host, Loader& loader)
    : capacity_(capacity),
      pages_per_slot_(DivideRoundingUp(capacity.sequence_tokens, kPageTokens)),
      host_(host),
      page_tables_(
          loader.Allocate<int32_t>(int64_t{capacity.slots} * pages_per_slot_)),
      sequences_(loader.Allocate<SequenceRows>(capacity.slots)),
      logs_(capacity.slots) {}

KvCache SequenceCache::AddPages(KvCache shape, Loader& loader) {
  shape.pages =
      loader.Allocate<std::byte>(capacity_.pages * shape.page_bytes());
  page_bytes_ += shape.page_bytes();
  return pools_.emplace_back(shape);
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
  state_bytes_ += floats * int64_t{sizeof(float)};
}

absl::Status SequenceCache::FinishLoading(Backend& backend) const {
  if (capacity_.checkpoints * state_bytes_ +
          capacity_.host_pages * page_bytes_ >
      std::ssize(host_)) {
    return absl::InternalError(
        "The plan gives the cache too little host memory.");
  }
  // Pinning takes memory at once, and most of this should be taken only as it
  // fills.
  backend.Pin(host_.first(std::min(capacity_.checkpoints, 2 * capacity_.slots) *
                          state_bytes_));
  return absl::OkStatus();
}

template <typename Copy>
void SequenceCache::ForEachState(int slot, int checkpoint, Copy copy) const {
  if (checkpoint == kNoCheckpoint) return;
  std::byte* host = host_.data() + checkpoint * state_bytes_;
  for (const auto& [states, floats] : states_) {
    const int64_t bytes = floats * int64_t{sizeof(float)};
    copy(states.row(slot), bytes, host);
    host += bytes;
  }
}

absl::Status SequenceCache::CopyPages(Backend& backend,
                                      absl::Span<const PageCopy> copies) const {
  if (pools_.empty()) return absl::OkStatus();
  std::byte* const pages = host_.data() + capacity_.checkpoints * state_bytes_;
  bool downloading = false;
  for (const auto& [to, page, host_page] : copies) {
    const bool to_host = to == PageCopy::To::kHost;
    // What comes back may have left in this very step.
    if (std::exchange(downloading, to_host) && !to_host) {
      RETURN_IF_ERROR(backend.Finish());
    }
    std::byte* host = pages + host_page * page_bytes_;
    for (const KvCache& pool : pools_) {
      if (to_host) {
        backend.Download(pool.keys(page, 0), pool.page_bytes(), host);
      } else {
        backend.Upload(host, pool.page_bytes(), pool.keys(page, 0));
      }
      host += pool.page_bytes();
    }
    NoteProgress();  // A long conversation on a slow link takes many seconds.
  }
  return absl::OkStatus();
}

absl::Status SequenceCache::BeginStep(Backend& backend, const Step& step) {
  RETURN_IF_ERROR(CopyPages(backend, step.copies));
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
  return absl::OkStatus();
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

#ifndef MOTLEY_WORKER_SEQUENCE_CACHE_H_
#define MOTLEY_WORKER_SEQUENCE_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "model/architectures/footprint.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/loader.h"

namespace motley {

// All that a stage remembers about sequences: pages, page tables, recurrent
// states, and their copies in host memory. It decides nothing. The coordinator
// keeps the books, and each step says what changes.
class SequenceCache {
 public:
  // `host` holds capacity.checkpoints copies of a slot's states, and then
  // capacity.host_pages pages. It must outlive the cache, and may hold what an
  // earlier cache of the same plan left there.
  SequenceCache(const Capacity& capacity, absl::Span<std::byte> host,
                Loader& loader);

  // For layers as they load: pages in the given shape, or a row for each slot
  // with a state and its log.
  KvCache AddPages(KvCache shape, Loader& loader);
  Matrix AddStates(StateSize size, Loader& loader);
  // Checkpoints are also to hold the first `floats` of a slot's row of these.
  void Include(Matrix states, int floats);

  // Once all layers have loaded. Fails if the host memory is too small.
  absl::Status FinishLoading(Backend& backend) const;

  // Enqueues what comes before a step's rows, and after them. The step must be
  // within the capacity, and stay as it is until the backend has finished.
  absl::Status BeginStep(Backend& backend, const Step& step);
  void EndStep(Backend& backend, const Step& step) const;

  // Puts other rows in the place of the step's, under the same rule.
  void SetRows(Backend& backend, std::vector<SequenceRows> rows);

  // What those leave on the device for a step of so many sequences.
  Batch batch(int sequence_count) const {
    return {sequences_, sequence_count, page_tables_, pages_per_slot_};
  }

 private:
  struct States {
    Matrix rows;
    int floats = 0;  // Without the log.
  };

  // Calls `copy(device, bytes, host)` for each of a slot's states.
  template <typename Copy>
  void ForEachState(int slot, int checkpoint, Copy copy) const;
  absl::Status CopyPages(Backend& backend,
                         absl::Span<const PageCopy> copies) const;

  const Capacity capacity_;
  const int pages_per_slot_;
  const absl::Span<std::byte> host_;
  int32_t* const page_tables_;
  SequenceRows* const sequences_;
  std::vector<SequenceRows> host_sequences_;
  std::vector<KvCache> pools_;
  std::vector<States> states_;
  int64_t page_bytes_ = 0;  // In all of those.
  int64_t state_bytes_ = 0;
  std::vector<int32_t> logs_;  // For each slot, as in SequenceRows.
};

}  // namespace motley

#endif  // MOTLEY_WORKER_SEQUENCE_CACHE_H_

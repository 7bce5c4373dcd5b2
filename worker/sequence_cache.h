#ifndef MOTLEY_WORKER_SEQUENCE_CACHE_H_
#define MOTLEY_WORKER_SEQUENCE_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "kernels/backend.h"
#include "model/architectures/footprint.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/loader.h"

namespace motley {

// All that a stage remembers about sequences: pages, page tables, recurrent
// states and their checkpoints. It decides nothing. The coordinator keeps the
// books, and each step says what changes.
class SequenceCache {
 public:
  // `checkpoints` is host memory for capacity.checkpoints copies of a slot's
  // states. It must outlive the cache.
  SequenceCache(const Capacity& capacity, absl::Span<std::byte> checkpoints,
                Loader& loader);

  // For layers as they load: pages in the given shape, or a row for each slot
  // with a state and its log.
  KvCache AddPages(KvCache shape, Loader& loader) const;
  Matrix AddStates(StateSize size, Loader& loader);
  // Checkpoints are also to hold the first `floats` of a slot's row of these.
  void Include(Matrix states, int floats);

  // Enqueues what comes before a step's rows, and after them. The step must be
  // within the capacity, and stay as it is until the backend has finished.
  void BeginStep(Backend& backend, const Step& step);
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

  const Capacity capacity_;
  const int pages_per_slot_;
  const absl::Span<std::byte> checkpoints_;
  int32_t* const page_tables_;
  SequenceRows* const sequences_;
  std::vector<SequenceRows> host_sequences_;
  std::vector<States> states_;
  std::vector<int32_t> logs_;  // For each slot, as in SequenceRows.
};

}  // namespace motley

#endif  // MOTLEY_WORKER_SEQUENCE_CACHE_H_

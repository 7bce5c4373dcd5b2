#ifndef MOTLEY_WORKER_PROOF_WORKBENCH_H_
#define MOTLEY_WORKER_PROOF_WORKBENCH_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "worker/loader.h"
#include "worker/sequence_cache.h"

namespace motley::proof {

using BackendMaker = std::function<absl::StatusOr<std::unique_ptr<Backend>>()>;

// Sets up operands on a backend, to call single primitives and half layers.
// After a failure what it returns is void, so enqueue only through Run().
class Workbench {
 public:
  // With caches for bounds.sequences slots of `tokens` each.
  static absl::StatusOr<std::unique_ptr<Workbench>> Create(
      const BackendMaker& make_backend, const WorkBounds& bounds, int tokens);

  Backend& backend() { return *backend_; }
  Loader& loader() { return loader_; }

  Matrix NewMatrix(int rows, int cols);
  Matrix NewMatrix(const std::vector<float>& values, int cols);
  Routes NewRoutes(const std::vector<Route>& routes, int per_row);
  Scratch NewScratch(int64_t floats);
  KvCache NewCache(int heads, int head_size, CacheTypes types = {});
  // The mixer, then the feed-forward.
  std::array<HalfLayer, 2> Load(const BlockSpec& block);

  // A step in which slot i has a row for each cache index in indices[i].
  Batch NewBatch(const std::vector<Range>& indices);
  Batch BatchOf(const std::vector<SequenceRows>& sequences);
  Pass NewPass(const std::vector<Range>& indices,
               const std::vector<RotaryPair>& rotary);

  // Unless something has failed, calls `enqueue` and waits for the backend.
  // Returns the first failure so far.
  absl::Status Run(absl::FunctionRef<void()> enqueue);

 private:
  Workbench(std::unique_ptr<Backend> backend, int slots, int tokens);

  const std::unique_ptr<Backend> backend_;
  absl::Status status_;
  Loader loader_;
  const int pages_per_slot_;
  SequenceCache cache_;
  const int32_t* page_tables_ = nullptr;
};

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_WORKBENCH_H_

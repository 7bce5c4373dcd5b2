#ifndef MOTLEY_WORKER_EXPERTS_LOANS_H_
#define MOTLEY_WORKER_EXPERTS_LOANS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "kernels/backend.h"
#include "worker/experts/cache.h"
#include "worker/experts/store.h"
#include "worker/experts/stream.h"

namespace motley {

// One member's part in a stage whose expert hosts lend to cards. A host lends
// from its store; a card borrows for its cache, its stream, or both. With the
// default terms there is nothing to do, and it does nothing.
class Loans {
 public:
  struct Terms {
    Share share;
    // Steps of at least so many rows stream. 0 is never; otherwise it must be
    // above kDecodeRows, as fused and recorded steps cannot stream.
    int stream_rows = 0;
    // They must outlive the backend. A host has its own, and a card that
    // borrows has every host's.
    absl::Span<ExpertStore> stores;
  };

  struct Totals {
    ExpertCache::Totals cache;
    int64_t streamed_bytes = 0;
  };

  // A feed-forward has two forms: where the hosts compute, and where they rest.
  struct Forms {
    std::optional<HalfLayer> usual, streamed;
  };

  // Each layer has so many `experts`.
  Loans(Backend& backend, Terms terms, int experts, Loader& loader);

  // The block without the experts that Complete() sees to. Layers are counted
  // from the stage's first, and come in order.
  BlockSpec WithoutLoan(int layer, BlockSpec block) const;
  Forms Complete(int layer, const BlockSpec& block,
                 const std::optional<HalfLayer>& feed_forward, Loader& loader);
  // After the last layer. A card waits here for the hosts.
  void FinishLoading();

  bool Streams(int rows) const {
    return terms_.stream_rows > 0 && rows >= terms_.stream_rows;
  }

  // Before a step's layers are enqueued, when all of it has been, and when it
  // has finished.
  void BeginStep(int rows);
  void EndStep(int rows);
  void Learn(int rows);

  Totals totals() const;

 private:
  bool Lends(int layer) const {
    return !terms_.stores.empty() &&
           terms_.share.layers[layer].routed_hidden.size() > 0 &&
           !terms_.share.borrows();
  }
  bool Borrows(int layer) const {
    return !terms_.stores.empty() && terms_.share.layers[layer].borrows();
  }
  bool UsesCache(int rows) const { return cache_ && !Streams(rows); }

  const Terms terms_;
  std::unique_ptr<Ferry> ferry_;
  std::vector<HostedWeights> borrowed_;
  std::unique_ptr<ExpertCache> cache_;
  std::unique_ptr<ExpertStream> stream_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_EXPERTS_LOANS_H_

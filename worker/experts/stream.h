#ifndef MOTLEY_WORKER_EXPERTS_STREAM_H_
#define MOTLEY_WORKER_EXPERTS_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "worker/experts/store.h"
#include "worker/loader.h"

namespace motley {

// Takes all hosted experts through a card, once in each long step.
//
// Every tensor is cut into parts of a few experts. While the card multiplies by
// one part, the next two are on their way, so the link also stays busy through
// the mixers.
class ExpertStream final : public ExpertFeed {
 public:
  // `ferrying` must be what the ferry was made for. That and the backend must
  // outlive the stream.
  ExpertStream(Backend& backend, Ferry& ferry, const Ferrying& ferrying,
               int experts, Loader& loader);

  // Points `layer` at the stream. Layers are added in the order that they run.
  void AddLayer(const HostedExperts& experts, MoeLayer& layer);

  // Call it before the layers of each step that streams.
  void BeginStep();

  void Multiply(ConstMatrix in, Routes routes, const Product& product,
                Scratch scratch) override;

  int64_t streamed_bytes() const { return streamed_bytes_; }

 private:
  struct Part {
    size_t tensor = 0;
    Range experts;
  };

  void Fetch(size_t part);

  Backend& backend_;
  Ferry& ferry_;
  const int experts_;
  const int at_once_;
  std::vector<HostedWeights> tensors_;
  std::vector<Part> parts_;
  size_t next_ = 0;
  int64_t streamed_bytes_ = 0;

  // On the card. One part, in its own layout.
  std::byte* const converted_;
  // The numbers below `at_once_`, with `experts_` times kElsewhere before them
  // and more behind. Seen from the right offset, they are any part's places.
  const int32_t* const window_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_EXPERTS_STREAM_H_

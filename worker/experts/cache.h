#ifndef MOTLEY_WORKER_EXPERTS_CACHE_H_
#define MOTLEY_WORKER_EXPERTS_CACHE_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "kernels/backend.h"
#include "worker/experts/cache_policy.h"
#include "worker/experts/store.h"
#include "worker/loader.h"

namespace motley {

// Copies of the most used hosted experts, on a card. The card computes the
// routes that hit them, and the hosts the others.
//
// Which experts are where changes only between steps. Uploads run beside the
// steps, which never wait for them: an expert counts from the first step that
// finds it arrived.
class ExpertCache {
 public:
  struct Totals {
    int64_t lookups = 0;  // Routes of the cached layers.
    int64_t hits = 0;
    int64_t uploads = 0;
  };

  // It will have `layers` layers of `experts` experts. The backend and the
  // ferry must outlive it.
  ExpertCache(Backend& backend, Ferry& ferry, int layers, int experts,
              Loader& loader);

  // Takes memory for `places` of the experts, and points `layer` at it.
  // `host_places` are ExpertStore::places() of the hosts that have them.
  void AddLayer(const HostedExperts& experts, int places,
                std::vector<absl::Span<int32_t>> host_places, Loader& loader,
                MoeLayer& layer);

  // For each step that uses the cache: before its layers are enqueued, after
  // that, and after Backend::Finish().
  void BeginStep();
  void EndStep();
  void Learn(int rows);

  const Totals& totals() const { return totals_; }

 private:
  struct Layer {
    HostedExperts hosted;
    std::array<Weights, 3> pool;
    std::vector<absl::Span<int32_t>> host_places;
    CachePolicy policy;
  };
  struct Upload {
    const Layer* layer;
    CachePolicy::Swap swap;
  };

  void ChooseUploads();
  void Publish();

  Backend& backend_;
  Ferry& ferry_;
  const int experts_;
  std::vector<Layer> layers_;

  // [layers, experts] each, on the host and on the card.
  std::vector<int32_t> places_, uses_;
  int32_t* device_places_;
  int32_t* device_uses_;

  std::vector<Upload> chosen_;  // But not yet started.
  int under_way_ = 0;
  // Uploads at a time. It settles at what the link carries during one step.
  int batch_ = 4;
  size_t next_layer_ = 0;
  Totals totals_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_EXPERTS_CACHE_H_

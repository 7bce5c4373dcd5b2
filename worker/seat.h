#ifndef MOTLEY_WORKER_SEAT_H_
#define MOTLEY_WORKER_SEAT_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/mapped_memory.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/worker.pb.h"
#include "worker/peers.h"
#include "worker/step_loop.h"

namespace motley {

// A worker's place in one stage of the plan: its share of the layers, loaded,
// and its links to the others.
class Seat {
 public:
  // `seat` is one of the request's. The model's file must outlive the result,
  // and so must `peers`, which may be null.
  static absl::StatusOr<std::unique_ptr<Seat>> Load(
      const internal::LoadRequest& request, const internal::Seat& seat,
      const ModelSpec& model, std::unique_ptr<Backend> backend, Peers* peers);

  absl::string_view kernels() const { return backend_->name(); }
  StepLoop& loop() { return *loop_; }

 private:
  Seat() = default;

  // Each needs those above it.
  MappedMemory checkpoints_;
  std::vector<ExpertStore> stores_;
  std::unique_ptr<Group> group_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<StepLoop> loop_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_SEAT_H_

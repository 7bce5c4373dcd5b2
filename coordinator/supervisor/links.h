#ifndef MOTLEY_COORDINATOR_SUPERVISOR_LINKS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_LINKS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "motley/internal/plan.pb.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// The shared memory that joins a plan's workers and the coordinator.
class Links {
 public:
  static absl::StatusOr<Links> Create(const internal::Plan& plan);

  // A ring to each member of the first stage, and one from the last.
  const std::vector<FileDescriptor>& steps() const { return inputs_.front(); }
  int results() const { return inputs_.back().front().get(); }

  // The ring into a member; after the last stage comes that of the results.
  int input(int stage, int member) const {
    return inputs_[stage][member].get();
  }
  // The board of a stage that has several members.
  int group(int stage) const { return groups_[stage].get(); }

  // Fills in the request's seats and descriptors. They are numbered as the
  // worker will see them if it inherits `descriptors`, which this adds to.
  void HandTo(internal::LoadRequest& request, int checkpoints_fd,
              std::vector<int>& descriptors) const;

  // Tells cards to stop waiting for other members. Any thread may call.
  void Abort() const;

 private:
  // For each stage, a ring into each member; then the coordinator's.
  std::vector<std::vector<FileDescriptor>> inputs_;
  std::vector<FileDescriptor> groups_;  // Invalid for a stage of one member.
  // For each stage and member; valid for an expert host that lends.
  std::vector<std::vector<FileDescriptor>> stores_;
  FileDescriptor turn_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_LINKS_H_

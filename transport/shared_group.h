// A Group of processes on one host, whose board is in a memfd.

#ifndef MOTLEY_TRANSPORT_SHARED_GROUP_H_
#define MOTLEY_TRANSPORT_SHARED_GROUP_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "kernels/group.h"

namespace motley {

absl::StatusOr<FileDescriptor> CreateSharedGroup(int members,
                                                 int64_t slot_floats);

// Each member opens it once; `fd` may be closed afterwards. Only one that has
// its cores to itself should `spin` while it waits.
absl::StatusOr<std::unique_ptr<Group>> OpenSharedGroup(int fd, int member,
                                                       bool spin);

// Makes the kernels that wait on the board fail, now and from now on. Without
// that, a card whose worker is killed could go on waiting.
void AbortSharedGroup(int fd);

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_SHARED_GROUP_H_

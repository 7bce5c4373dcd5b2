// A Channel between two processes on one host: a ring of equal slots in shared
// memory. The receiver reads a message where it lies, and only the pages that
// messages have reached take up memory. Waiting sleeps on a futex.

#ifndef MOTLEY_TRANSPORT_SHARED_RING_H_
#define MOTLEY_TRANSPORT_SHARED_RING_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "transport/channel.h"

namespace motley {

// Makes an empty ring in which `messages` of up to `message_bytes` can wait,
// besides the one that the receiver is reading.
absl::StatusOr<FileDescriptor> CreateSharedRing(int messages,
                                                int64_t message_bytes);

// Opens one end, either one. `fd` may be closed afterwards. A receiver that has
// a core to itself may `spin` for a moment before it sleeps.
absl::StatusOr<std::unique_ptr<Channel>> OpenSharedRing(int fd,
                                                        bool spin = false);

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_SHARED_RING_H_

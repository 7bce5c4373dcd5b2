#ifndef MOTLEY_TRANSPORT_CHANNEL_H_
#define MOTLEY_TRANSPORT_CHANNEL_H_

#include <cstddef>
#include <initializer_list>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace motley {

using Bytes = absl::Span<const std::byte>;

// A one-way stream of messages from one process to another. They arrive whole
// and in order. At each end one thread at a time sends or receives.
//
// A channel cannot tell that its peer has died. The supervisor can, and calls
// Cancel().
class Channel {
 public:
  virtual ~Channel() = default;

  // Sends the parts, joined, as one message, and waits for room if need be.
  // After an error nothing of it has been sent.
  virtual absl::Status Send(std::initializer_list<Bytes> parts,
                            absl::Time deadline) = 0;

  // Waits for the next message. It is aligned for any type, and stays valid
  // until the next call.
  virtual absl::StatusOr<Bytes> Receive(absl::Time deadline) = 0;

  // From now on, calls at this end fail with Cancelled, also those that are
  // waiting. Any thread may call it.
  virtual void Cancel() = 0;
};

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_CHANNEL_H_

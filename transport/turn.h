#ifndef MOTLEY_TRANSPORT_TURN_H_
#define MOTLEY_TRANSPORT_TURN_H_

#include <utility>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/mapped_memory.h"

namespace motley {

// The right to compute on cores that several workers share. Their threads spin
// between loops, so two workers at once would be far slower than one after the
// other. It is a mutex across processes, for use with std::unique_lock, and is
// freed if its holder dies.
class Turn {
 public:
  static absl::StatusOr<FileDescriptor> Create();
  // `fd` may be closed afterwards.
  static absl::StatusOr<Turn> Open(int fd);

  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  void lock();
  void unlock();
  // NOLINTEND(readability-identifier-naming)

 private:
  explicit Turn(MappedMemory memory) : memory_(std::move(memory)) {}

  MappedMemory memory_;
};

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_TURN_H_

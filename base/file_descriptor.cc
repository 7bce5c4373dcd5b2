#include "base/file_descriptor.h"

#include <unistd.h>

namespace motley {

FileDescriptor& FileDescriptor::operator=(FileDescriptor&& other) noexcept {
  const FileDescriptor previous(std::exchange(fd_, other.Release()));
  return *this;
}

FileDescriptor::~FileDescriptor() {
  if (valid()) close(fd_);
}

}  // namespace motley

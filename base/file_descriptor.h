#ifndef MOTLEY_BASE_FILE_DESCRIPTOR_H_
#define MOTLEY_BASE_FILE_DESCRIPTOR_H_

#include <utility>

namespace motley {

// Owns a file descriptor, or none, and closes it.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // A negative `fd`, as a failed system call returns, gives an invalid object.
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(other.Release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept;
  ~FileDescriptor();

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }

  // Hands the descriptor to the caller, who must close it.
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

}  // namespace motley

#endif  // MOTLEY_BASE_FILE_DESCRIPTOR_H_

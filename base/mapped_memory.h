// Memory that comes straight from the kernel: files, large buffers, and blocks
// shared between processes.

#ifndef MOTLEY_BASE_MAPPED_MEMORY_H_
#define MOTLEY_BASE_MAPPED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/file_descriptor.h"

namespace motley {

// Owns one mapping. Its address stays the same when the object is moved.
class MappedMemory {
 public:
  MappedMemory() = default;

  // Maps a whole regular file, read-only. Errors name the path.
  static absl::StatusOr<MappedMemory> OfFile(const std::string& path);

  // Zeroed private memory, on huge pages where the kernel offers them.
  static absl::StatusOr<MappedMemory> Anonymous(int64_t bytes);

  // Maps all of `fd` for writing, shared with every process that maps it.
  static absl::StatusOr<MappedMemory> Shared(int fd);

  // Backs shared memory with huge pages now, where Linux can (6.1 and later).
  // It seldom would by itself.
  void UseHugePages() const;

  std::byte* data() const { return memory_.get(); }
  int64_t size() const { return memory_.get_deleter().bytes; }
  absl::string_view text() const {
    return {reinterpret_cast<const char*>(data()), static_cast<size_t>(size())};
  }

 private:
  struct Unmap {
    void operator()(std::byte* address) const;
    int64_t bytes;
  };

  static absl::StatusOr<MappedMemory> Map(int64_t bytes, int protection,
                                          int flags, int fd);

  std::unique_ptr<std::byte, Unmap> memory_;
};

// Creates `bytes` of zeroed memory for MappedMemory::Shared(). It has no path,
// so it is gone when the last process that holds it ends; `label` only shows
// in /proc.
absl::StatusOr<FileDescriptor> CreateSharedMemory(const char* label,
                                                  int64_t bytes);

// Takes part of a mapped *file* out of this process's resident set. The bytes
// stay readable, through the page cache.
void DropFilePages(absl::Span<const std::byte> bytes);

}  // namespace motley

#endif  // MOTLEY_BASE_MAPPED_MEMORY_H_

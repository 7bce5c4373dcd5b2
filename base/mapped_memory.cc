#include "base/mapped_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

constexpr int64_t kHugePageBytes = 2 * kMiB;
constexpr int kAdviseCollapse = 25;  // MADV_COLLAPSE, which older headers lack.

// An address at a huge page's edge where `bytes` were free a moment ago.
void* AlignedHint(int64_t bytes) {
  if (bytes < kHugePageBytes) return nullptr;
  bytes += kHugePageBytes;
  void* room = mmap(nullptr, bytes, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  munmap(room, bytes);
  return static_cast<std::byte*>(room) +
         -reinterpret_cast<uintptr_t>(room) % kHugePageBytes;
}

}  // namespace

void MappedMemory::Unmap::operator()(std::byte* address) const {
  munmap(address, bytes);
}

absl::StatusOr<MappedMemory> MappedMemory::Map(int64_t bytes, int protection,
                                               int flags, int fd) {
  MappedMemory mapped;
  if (bytes == 0) return mapped;
  void* address = mmap(flags == MAP_SHARED ? AlignedHint(bytes) : nullptr,
                       bytes, protection, flags, fd, 0);
  if (address == MAP_FAILED) {
    const int error = errno;
    return SystemError(absl::StrCat("cannot map ", FormatBytes(bytes)), error);
  }
  mapped.memory_ = {static_cast<std::byte*>(address), Unmap{bytes}};
  return mapped;
}

absl::StatusOr<MappedMemory> MappedMemory::OfFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const FileDescriptor fd(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return SystemError(path);
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, S_ISDIR(info.st_mode) ? " is a directory. Name a file inside it."
                                    : " is not a regular file."));
  }
  auto mapped = Map(info.st_size, PROT_READ, MAP_PRIVATE, fd.get());
  RETURN_IF_ERROR(WithContext(mapped.status(), path));
  return mapped;
}

absl::StatusOr<MappedMemory> MappedMemory::Anonymous(int64_t bytes) {
  ASSIGN_OR_RETURN(MappedMemory mapped, Map(bytes, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1));
  madvise(mapped.data(), bytes, MADV_HUGEPAGE);  // A hint; it may be refused.
  return mapped;
}

absl::StatusOr<MappedMemory> MappedMemory::Shared(int fd) {
  struct stat info = {};
  if (fstat(fd, &info) != 0) return SystemError("cannot open shared memory");
  return Map(info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
}

void MappedMemory::UseHugePages() const {
  // All that an older kernel offers, and only if shmem_enabled says "advise".
  madvise(data(), size(), MADV_HUGEPAGE);
  for (int64_t at = 0; at + kHugePageBytes <= size(); at += kHugePageBytes) {
    // A range with no page at all is refused.
    madvise(data() + at, 1, MADV_POPULATE_WRITE);
    if (madvise(data() + at, kHugePageBytes, kAdviseCollapse) != 0 &&
        errno != EAGAIN) {
      return;
    }
  }
}

absl::StatusOr<FileDescriptor> CreateSharedMemory(const char* label,
                                                  int64_t bytes) {
  FileDescriptor fd(memfd_create(label, MFD_CLOEXEC));
  if (!fd.valid() || ftruncate(fd.get(), bytes) != 0) {
    return SystemError("cannot create shared memory");
  }
  return fd;
}

void DropFilePages(absl::Span<const std::byte> bytes) {
  const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % page_bytes;
  madvise(const_cast<std::byte*>(bytes.data()) - lead, lead + bytes.size(),
          MADV_DONTNEED);
}

}  // namespace motley

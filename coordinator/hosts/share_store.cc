#include "coordinator/hosts/share_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/atomic_file.h"
#include "base/status.h"

namespace motley {
namespace {

namespace fs = std::filesystem;

constexpr char kLayoutVersion[] = "v1";
constexpr size_t kIdBytes = 32;
constexpr int kMaxFiles = 512;
// No smaller gap can be a hole.
constexpr int64_t kBlockBytes = 4096;

fs::path DefaultStore() {
  for (const auto& [variable, below] :
       {std::pair("MOTLEY_SHARES", ""),
        std::pair("XDG_DATA_HOME", "motley/shares"),
        std::pair("HOME", ".local/share/motley/shares")}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  return {};
}

absl::Status MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) == 0) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat(SystemError("Cannot keep shares in " + folder.string(),
                               error ? error.value() : errno)
                       .message(),
                   ". Pass --store a folder that you can write."));
}

// Columns are short runs, and a call for each would take minutes.
bool IsWrittenAsSpan(const internal::Piece& piece) {
  return piece.runs() > 1 && piece.stride() - piece.run_bytes() < kBlockBytes;
}

// The size of the blocks that writing `list` touches in one file, and that are
// holes as yet.
int64_t MissingBytes(const internal::PieceList& list, int file, int fd,
                     int64_t file_bytes, int64_t allocated_bytes) {
  std::vector<bool> blocks(file_bytes / kBlockBytes + 1);
  const auto mark = [&](int64_t begin, int64_t end, bool value) {
    std::fill(blocks.begin() + begin / kBlockBytes,
              blocks.begin() + (end - 1) / kBlockBytes + 1, value);
  };
  const auto marked_bytes = [&] {
    return std::ranges::count(blocks, true) * kBlockBytes;
  };
  for (const internal::Piece& piece : list.pieces()) {
    if (piece.file() != file) continue;
    const int64_t last = piece.offset() + (piece.runs() - 1) * piece.stride();
    if (IsWrittenAsSpan(piece)) {
      mark(piece.offset(), last + piece.run_bytes(), true);
      continue;
    }
    for (int64_t at = piece.offset(); at <= last; at += piece.stride()) {
      mark(at, at + piece.run_bytes(), true);
    }
  }
  // For a file system that does not show its holes.
  const int64_t at_least = marked_bytes() - allocated_bytes;
  for (int64_t end = 0;;) {
    const int64_t begin = lseek(fd, end, SEEK_DATA);
    if (begin < 0) break;
    end = std::min<int64_t>(lseek(fd, begin, SEEK_HOLE), file_bytes);
    if (end <= begin) break;
    mark(begin, end, false);
  }
  return std::max(marked_bytes(), at_least);
}

}  // namespace

absl::StatusOr<std::string> MakeShareStore(const std::string& chosen) {
  std::error_code error;
  const fs::path store =
      fs::absolute(chosen.empty() ? DefaultStore() : fs::path(chosen), error);
  if (error) {
    return absl::FailedPreconditionError(
        "There is nowhere to keep shares of models, as HOME is not set. Pass "
        "--store a folder.");
  }
  RETURN_IF_ERROR(MakeFolder(store / kLayoutVersion));
  return store.string();
}

absl::StatusOr<std::vector<std::string>> SharePaths(
    const std::string& store, const internal::StoredModel& model) {
  const int count = model.file_bytes_size();
  if (model.id().size() != kIdBytes || count < 1 || count > kMaxFiles ||
      std::ranges::min(model.file_bytes()) < 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A model needs an id, and from 1 to %d files.", kMaxFiles));
  }
  const fs::path folder = fs::path(store) / kLayoutVersion /
                          absl::BytesToHexString(model.id().substr(0, 8));
  // Not ".gguf": by itself, a copy would load and then answer nonsense.
  if (count == 1) return std::vector<std::string>{folder / "model.share"};
  std::vector<std::string> paths;
  for (int file = 1; file <= count; ++file) {
    paths.push_back(folder /
                    absl::StrFormat("model-%05d-of-%05d.share", file, count));
  }
  return paths;
}

absl::StatusOr<ShareCopy> ShareCopy::Open(const std::string& store,
                                          const internal::StoredModel& model,
                                          const internal::PieceList& list,
                                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                   SharePaths(store, model));
  for (const internal::Piece& piece : list.pieces()) {
    if (IsWithin(piece, model)) continue;
    return absl::InvalidArgumentError("A piece lies outside the model.");
  }
  ShareCopy copy;
  copy.folder_ = fs::path(paths.front()).parent_path();
  RETURN_IF_ERROR(MakeFolder(copy.folder_));
  RETURN_IF_ERROR(copy.Lock(stop));

  for (int file = 0; const std::string& path : paths) {
    const FileDescriptor& fd = copy.descriptors_.emplace_back(
        open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    const int64_t bytes = model.file_bytes(file);
    struct stat info = {};
    if (!fd.valid() || fstat(fd.get(), &info) != 0 ||
        (info.st_size != bytes && ftruncate(fd.get(), bytes) != 0)) {
      return SystemError(path);
    }
    ASSIGN_OR_RETURN(copy.mapped_.emplace_back(), MappedMemory::OfFile(path));
    copy.missing_bytes_ +=
        MissingBytes(list, file++, fd.get(), bytes, info.st_blocks * S_BLKSIZE);
  }
  RETURN_IF_ERROR(CheckFreeSpace(paths.front(), copy.missing_bytes_));
  return copy;
}

absl::Status ShareCopy::Lock(const std::stop_token& stop) {
  lock_ = FileDescriptor(open(folder_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!lock_.valid()) return SystemError(folder_);
  // A file system without locks goes without.
  while (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (stop.stop_requested()) return absl::CancelledError("It was stopped.");
    absl::SleepFor(absl::Milliseconds(50));
  }
  return absl::OkStatus();
}

absl::Status ShareCopy::Write(const internal::Piece& piece,
                              absl::string_view runs) {
  const auto run_at = [&](int64_t run) {
    return runs.substr(run * piece.run_bytes(), piece.run_bytes());
  };
  if (!IsWrittenAsSpan(piece)) {
    for (int64_t run = 0; run < piece.runs(); ++run) {
      RETURN_IF_ERROR(WriteAt(
          piece.file(), piece.offset() + run * piece.stride(), run_at(run)));
    }
    return absl::OkStatus();
  }
  std::string span(SpanOf(piece, mapped_));
  for (int64_t run = 0; run < piece.runs(); ++run) {
    std::ranges::copy(run_at(run), span.begin() + run * piece.stride());
  }
  return WriteAt(piece.file(), piece.offset(), span);
}

absl::Status ShareCopy::WriteAt(int file, int64_t offset,
                                absl::string_view bytes) {
  const int fd = descriptors_[file].get();
  if (lseek(fd, offset, SEEK_SET) < 0) return SystemError(folder_);
  return WriteAll(fd, bytes, folder_);
}

}  // namespace motley

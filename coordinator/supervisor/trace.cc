#include "coordinator/supervisor/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/atomic_file.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "glog/logging.h"

namespace motley {
namespace {

constexpr absl::string_view kEnd = "\n]\n";

// For a JSON string. A file's name may be any bytes.
std::string Plain(absl::string_view text) {
  std::string plain(text);
  for (char& c : plain) {
    if (!absl::ascii_isprint(c) || c == '"' || c == '\\') c = '?';
  }
  return plain;
}

std::string NameEvent(absl::string_view kind, int process, int track,
                      absl::string_view name) {
  return absl::StrFormat(
      R"(,
{"ph":"M","name":"%s_name","pid":%d,"tid":%d,"args":{"name":"%s"}})",
      kind, process, track, Plain(name));
}

}  // namespace

class Trace::File {
 public:
  File(std::string path, FileDescriptor fd)
      : path_(std::move(path)), fd_(std::move(fd)) {}

  double MicrosecondsAt(absl::Time time) const {
    return absl::ToDoubleMicroseconds(time - opened_);
  }

  // Processes and tracks are numbered together. A process has no parent, 0.
  int Number(int parent, const std::string& name) {
    const absl::MutexLock lock(&mutex_);
    const auto [entry, is_new] = numbers_.try_emplace(
        {parent, name}, static_cast<int>(numbers_.size()) + 1);
    const int number = entry->second;
    if (is_new) {
      Write(parent == 0 ? NameEvent("process", number, number, name)
                        : NameEvent("thread", parent, number, name));
    }
    return number;
  }

  // Each event begins with a comma.
  void Append(std::string events) {
    const absl::MutexLock lock(&mutex_);
    Write(std::move(events));
  }

 private:
  void Write(std::string events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (events.empty() || !fd_.valid()) return;
    if (bytes_ == 0) events[0] = '[';
    if (const absl::Status written = WriteLast(events); written.ok()) {
      bytes_ += std::ssize(events);
    } else {
      LOG(ERROR) << "The trace ends here: " << written.message();
      if (ftruncate(fd_.get(), bytes_) == 0) WriteLast("").IgnoreError();
      fd_ = {};
    }
  }

  absl::Status WriteLast(absl::string_view events)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (lseek(fd_.get(), bytes_, SEEK_SET) < 0) return SystemError(path_);
    return WriteAll(fd_.get(), absl::StrCat(events, kEnd), path_);
  }

  const std::string path_;
  const absl::Time opened_ = absl::Now();
  absl::Mutex mutex_;
  FileDescriptor fd_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Before kEnd.
  std::map<std::pair<int, std::string>, int> numbers_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<Trace> Trace::Open(const std::string& path,
                                  absl::string_view model) {
  static auto* const kMutex = new absl::Mutex;
  static auto* const kFiles = new std::map<std::string, File>;
  const absl::MutexLock lock(kMutex);
  if (!kFiles->contains(path)) {
    // Opening a pipe that has no reader must not wait.
    FileDescriptor fd(
        open(path.c_str(),
             O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666));
    if (!fd.valid() || lseek(fd.get(), 0, SEEK_SET) < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(SystemError("--trace " + path).message(),
                       ". Name a regular file that can be written."));
    }
    kFiles->try_emplace(path, path, std::move(fd));
  }
  File& file = kFiles->at(path);
  return Trace(file, file.Number(0, std::string(model)));
}

void Trace::AddSlices(const std::string& worker,
                      const internal::Statistics& report,
                      absl::Duration clock_lag) const {
  std::string events;
  for (const internal::Slice& slice : report.slices()) {
    const int track = file_->Number(
        process_, report.seats_size() == 1
                      ? worker
                      : absl::StrCat(worker, " in stage ", slice.stage()));
    const absl::Time start = absl::FromUnixNanos(slice.start_nanoseconds());
    absl::StrAppendFormat(
        &events,
        R"(,
{"ph":"X","name":"%d row%s","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,)"
        R"("args":{"step":%d,"stage":%d,"rows":%d,"sequences":%d}})",
        slice.rows(), slice.rows() == 1 ? "" : "s", process_, track,
        file_->MicrosecondsAt(start + clock_lag),
        absl::ToDoubleMicroseconds(absl::Nanoseconds(slice.nanoseconds())),
        slice.step(), slice.stage(), slice.rows(), slice.sequences());
  }
  file_->Append(std::move(events));
}

void Trace::AddMark(absl::string_view text) const {
  file_->Append(absl::StrFormat(
      R"(,
{"ph":"i","s":"p","name":"%s","pid":%d,"tid":%d,"ts":%.3f})",
      Plain(text), process_, process_, file_->MicrosecondsAt(absl::Now())));
}

}  // namespace motley

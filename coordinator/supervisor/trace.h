#ifndef MOTLEY_COORDINATOR_SUPERVISOR_TRACE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_TRACE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// One model's part in a timeline of steps, in Chrome's trace format. Nothing is
// kept in memory, and after each call the file is whole JSON. A write that
// fails is logged, and ends the timeline. Any thread may call.
class Trace {
 public:
  // A process empties `path` once; the models that it loads then share it.
  static absl::StatusOr<Trace> Open(const std::string& path,
                                    absl::string_view model);

  // A worker has a track for each stage that it is in. `clock_lag` is how far
  // its clock is behind this machine's.
  void AddSlices(const std::string& worker, const internal::Statistics& report,
                 absl::Duration clock_lag) const;

  // Marks this moment on all tracks.
  void AddMark(absl::string_view text) const;

 private:
  class File;

  Trace(File& file, int process) : file_(&file), process_(process) {}

  File* file_;
  int process_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_TRACE_H_

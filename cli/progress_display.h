#ifndef MOTLEY_CLI_PROGRESS_DISPLAY_H_
#define MOTLEY_CLI_PROGRESS_DISPLAY_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "model/hub/progress.h"

namespace motley {

// Shows progress on standard error: as a bar on a terminal, and otherwise as a
// line at the start, at the end and every ten seconds. For one thread.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { EndLine(); }

  // The result must not outlive the display.
  Reporter reporter();

 private:
  void Update(const Progress& progress);
  void DrawBar(absl::string_view figures, double fraction);
  void EndLine();

  const bool on_terminal_;
  bool line_open_ = false;

  // Of the current piece of work.
  std::string title_;
  absl::Time started_;
  int64_t started_bytes_ = 0;
  absl::Time shown_;
  int64_t shown_bytes_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_CLI_PROGRESS_DISPLAY_H_

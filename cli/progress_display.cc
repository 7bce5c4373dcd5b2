#include "cli/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/units.h"
#include "cli/console.h"

namespace motley {
namespace {

int TerminalColumns() {
  winsize size = {};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressDisplay::ProgressDisplay() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

Reporter ProgressDisplay::reporter() {
  return {.progress = [this](const Progress& progress) { Update(progress); },
          .notice =
              [this](absl::string_view line) {
                EndLine();
                Tell(line);
              }};
}

void ProgressDisplay::Update(const Progress& progress) {
  const absl::Time now = absl::Now();
  const int64_t done = progress.done_bytes;
  const int64_t total = progress.total_bytes;
  std::string title = absl::StrCat(progress.action, " ", progress.file);
  if (title != title_ || done < shown_bytes_) {
    EndLine();
    title_ = std::move(title);
    started_ = now;
    started_bytes_ = done;
    if (on_terminal_) Tell(title_);
  } else {
    const absl::Duration pause =
        on_terminal_ ? absl::Milliseconds(100) : absl::Seconds(10);
    if (done == shown_bytes_ || (done != total && now - shown_ < pause)) return;
  }
  shown_ = now;
  shown_bytes_ = done;

  const double fraction =
      total > 0 ? std::min(static_cast<double>(done) / total, 1.0) : 0;
  std::string figures = absl::StrFormat(
      "%d%% of %s", static_cast<int>(100 * fraction), FormatBytes(total));
  const double seconds = absl::ToDoubleSeconds(now - started_);
  if (seconds >= 1 && done > started_bytes_) {
    const double rate = (done - started_bytes_) / seconds;
    absl::StrAppend(&figures, ", ", FormatBytes(rate), "/s");
    const absl::Duration left =
        absl::Ceil(absl::Seconds((total - done) / rate), absl::Seconds(1));
    if (done < total) {
      absl::StrAppend(&figures, ", ", absl::FormatDuration(left), " left");
    }
  }
  if (on_terminal_) {
    DrawBar(figures, fraction);
  } else {
    Tell(absl::StrCat(title_, ": ", figures));
  }
}

void ProgressDisplay::DrawBar(absl::string_view figures, double fraction) {
  // A line that wraps could not be drawn over.
  const int columns = TerminalColumns() - 1;
  const int width = std::clamp(columns - 50, 5, 40);
  std::string bar(static_cast<size_t>(width * fraction), '#');
  bar.resize(width, '.');
  absl::FPrintF(stderr, "\r%.*s\x1B[K", columns,
                absl::StrCat("[", bar, "] ", figures));
  line_open_ = true;
}

void ProgressDisplay::EndLine() {
  if (std::exchange(line_open_, false)) Tell("");
}

}  // namespace motley

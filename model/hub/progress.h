// How long-running work on models reports to whoever started it.

#ifndef MOTLEY_MODEL_HUB_PROGRESS_H_
#define MOTLEY_MODEL_HUB_PROGRESS_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace motley {

// The strings are valid only during the callback.
struct Progress {
  absl::string_view action;  // "Downloading", "Checking" or "Converting".
  absl::string_view file;    // A name to show, without its folder.
  // A resumed download starts above 0. The last report of a piece of work that
  // succeeds has done_bytes == total_bytes.
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
  absl::string_view digest;  // Of a download, in hex, if it is known.
};

inline absl::Status BrokenOffError() {
  return absl::CancelledError("it was broken off");
}

// The callbacks run on the calling thread and do nothing by default.
struct Reporter {
  // Cancelled once the work is not wanted.
  absl::Status GoOn() const {
    return wanted() ? absl::OkStatus() : BrokenOffError();
  }

  // May be called thousands of times a second.
  std::function<void(const Progress&)> progress = [](const Progress&) {};
  // One line, without a newline, that the user should see.
  std::function<void(absl::string_view)> notice = [](absl::string_view) {};
  // Asked at least every second. If it says no, the work ends with Cancelled.
  std::function<bool()> wanted = [] { return true; };
};

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_PROGRESS_H_

#ifndef MOTLEY_COORDINATOR_API_LINE_FILTER_H_
#define MOTLEY_COORDINATOR_API_LINE_FILTER_H_

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace motley {

// How an editor keeps a suggestion short.
struct LineLimits {
  // The answer ends in a line, other than the first, that begins with fewer
  // spaces and tabs. Only those are kept of it.
  int min_indent = 0;
  // It ends with the first piece of text after this that has a line break.
  absl::Duration time = absl::InfiniteDuration();
};

// Ends a stream of text at its LineLimits. It holds nothing back.
class LineFilter {
 public:
  explicit LineFilter(LineLimits limits) : limits_(limits) {}

  // Returns what belongs to the answer. Time counts from the first call.
  std::string Push(std::string text, absl::Time now);
  bool ended() const { return ended_; }

 private:
  const LineLimits limits_;
  std::optional<absl::Time> start_;
  int missing_indent_ = 0;
  bool ended_ = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_LINE_FILTER_H_

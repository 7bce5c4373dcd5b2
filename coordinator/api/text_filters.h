// Filters between the bytes that a model emits and the text that a client gets.
// What each lets through does not depend on how its input is cut into pieces.

#ifndef MOTLEY_COORDINATOR_API_TEXT_FILTERS_H_
#define MOTLEY_COORDINATOR_API_TEXT_FILTERS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace motley {

// Turns any bytes into whole UTF-8 characters. Each longest run of bytes that
// begins a character but does not end it, and each byte that begins none,
// becomes one U+FFFD, as Unicode recommends.
class Utf8Filter {
 public:
  // Holds back a character that is not complete yet.
  std::string Push(absl::string_view bytes);
  // Ends the input, and returns U+FFFD if something was held back.
  std::string Flush();

 private:
  std::string held_;
};

// Passes `bytes` through a Utf8Filter.
std::string ToValidUtf8(absl::string_view bytes);

// Ends a text before the first stop string that it completes, or before the
// longest if it completes several at once. The work for a byte does not grow
// with the length of the text or of the strings.
class StopFilter {
 public:
  // Empty strings are ignored.
  explicit StopFilter(absl::Span<const std::string> stops);

  // Holds back what may be the start of a stop string. Returns nothing once
  // there has been a match.
  std::string Push(absl::string_view text);
  // Ends the input, and returns what was held back.
  std::string Flush();

  const std::optional<std::string>& match() const { return match_; }

 private:
  // One Knuth-Morris-Pratt search.
  struct Search {
    // How much of `stop` is matched after `byte`, if `length` was before it.
    size_t Advance(size_t length, char byte) const;

    std::string stop;
    // [i]: the longest proper prefix of stop[0..i] that is also its suffix.
    std::vector<size_t> borders;
    size_t matched = 0;
  };

  std::vector<Search> searches_;  // The longest first.
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_TEXT_FILTERS_H_

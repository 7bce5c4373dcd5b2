#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_SCANNER_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_SCANNER_H_

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"

namespace motley {

// Reads a text of which more may come, and notes whether it ever had to look
// past the end. If it did not, whatever was concluded holds for every longer
// text too. So a parser can be written as if it had all of its input.
class Scanner {
 public:
  static constexpr int kNothing = -1;

  // `ended` says that the writer has finished, and was not interrupted.
  Scanner(absl::string_view text, bool ended) : text_(text), ended_(ended) {}

  bool ended() const { return ended_; }
  bool starved() const { return starved_; }
  void Starve() { starved_ = true; }

  size_t at() const { return at_; }
  void MoveTo(size_t at) { at_ = at; }
  absl::string_view rest() const { return text_.substr(at_); }
  absl::string_view Since(size_t begin) const {
    return text_.substr(begin, at_ - begin);
  }

  // The next byte, or kNothing.
  int Peek() {
    if (at_ < text_.size()) return static_cast<unsigned char>(text_[at_]);
    starved_ = true;
    return kNothing;
  }

  int Next() {
    const int byte = Peek();
    if (byte != kNothing) ++at_;
    return byte;
  }

  bool AtEnd() { return Peek() == kNothing && ended_; }

  bool Sees(absl::string_view word) {
    if (absl::StartsWith(rest(), word)) return true;
    if (absl::StartsWith(word, rest())) starved_ = true;
    return false;
  }

  bool Take(absl::string_view word) {
    if (!Sees(word)) return false;
    at_ += word.size();
    return true;
  }

  template <typename Predicate>
  absl::string_view TakeWhile(Predicate wanted) {
    const size_t begin = at_;
    while (Peek() != kNothing && wanted(text_[at_])) ++at_;
    return Since(begin);
  }

  absl::string_view SkipSpace() { return TakeWhile(absl::ascii_isspace); }

  // Stops before the next `byte`, or at the end with false.
  bool SkipTo(char byte) {
    at_ = std::min(text_.find(byte, at_), text_.size());
    return Peek() != kNothing;
  }

 private:
  absl::string_view text_;
  size_t at_ = 0;
  bool ended_;
  bool starved_ = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_SCANNER_H_

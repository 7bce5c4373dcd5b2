#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_TEXT_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_TEXT_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/budget.h"
#include "model/tokenizer/prompt_text.h"

namespace motley::jinja {

// Who wrote a byte: the template, or the caller.
enum class Origin : char { kMarkup, kLiteral };

// A UTF-8 string in which each byte keeps its origin wherever it is copied.
// Appending does nothing once the budget has failed.
class Text {
 public:
  explicit Text(Budget& budget, absl::string_view bytes = "",
                Origin origin = Origin::kMarkup);

  Budget& budget() const { return memory_.budget(); }
  absl::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  Origin origin(size_t at) const { return static_cast<Origin>(origins_[at]); }
  // Literal if any byte is: the origin for a text computed from all of this.
  Origin CombinedOrigin() const;

  void Append(absl::string_view bytes, Origin origin = Origin::kMarkup);
  void Append(const Text& other) { Append(other, {0, other.size()}); }
  void Append(const Text& other, ByteRange range);

  Text Part(ByteRange range) const;
  PromptText ToPrompt() const;

 private:
  bool MakeRoom(size_t bytes);

  Reservation memory_;
  std::string bytes_;
  std::string origins_;  // One Origin for each byte.
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_TEXT_H_

#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_PARSER_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_PARSER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/reply/call_reader.h"
#include "coordinator/chat/reply/reply_rules.h"
#include "coordinator/chat/reply/scanner.h"

namespace motley {

struct ReplyPart {
  enum class Kind : uint8_t { kThought, kText, kCall };

  bool operator==(const ReplyPart&) const = default;

  Kind kind = Kind::kText;
  std::string text;  // Of a call, its arguments: a JSON object.
  std::string name;  // Of a call.
};

// Parts a model's answer into its thought, its text and its calls, as it comes.
// It takes any bytes and never fails: what is not a call stays text. How the
// bytes are cut changes only how the thought and the text are. It cuts no UTF-8
// character that came whole.
class ReplyParser {
 public:
  // `rules` must outlive the parser.
  explicit ReplyParser(const ReplyRules& rules);

  // Returns what has become certain. A call comes whole or not at all.
  std::vector<ReplyPart> Push(absl::string_view bytes);

  // Returns the rest. `ended` says that the model stopped by itself. Otherwise
  // it was interrupted, and a call that it was writing is dropped.
  std::vector<ReplyPart> Finish(bool ended);

  bool thinking() const {
    return place_ == Place::kThoughtStart || place_ == Place::kThought;
  }
  // Whether the one call that is allowed has come. All after it is dropped.
  bool done() const { return place_ == Place::kDone; }

 private:
  enum class Place : uint8_t {
    kStart,
    kThoughtStart,
    kThought,
    kAfterThought,
    kTextStart,
    kText,
    kAfterCall,
    kDone,
  };
  // Whether the calls in a thought are meant, or only being considered.
  enum class Intent : uint8_t { kUnknown, kMeant, kConsidered };

  void Drain(bool ended);

  // Each of these reads a little, and changes nothing unless that is certain.
  // It returns whether it was.
  bool Step(Scanner& in);
  bool StepAtStart(Scanner& in);
  bool StepAtThoughtStart(Scanner& in);
  bool StepInThought(Scanner& in);
  bool StepAfterThought(Scanner& in);
  bool StepInText(Scanner& in);

  bool Certain(const Scanner& in) const { return finishing_ || !in.starved(); }
  CallReading TakeCall(Scanner& in, bool bare_json);
  bool AreCallsMeant(Scanner& in);

  void Emit(ReplyPart::Kind kind, absl::string_view text);
  void EmitCall(CallReading::Call call);
  void EmitTag(absl::string_view tag);

  const ReplyRules& rules_;
  Place place_ = Place::kStart;
  Intent intent_ = Intent::kUnknown;
  bool has_text_ = false;
  bool finishing_ = false;
  int unfinished_calls_ = 0;
  std::string held_;
  size_t undecided_bytes_ = 0;  // What the last Drain() left of `held_`.
  std::vector<ReplyPart> parts_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_PARSER_H_

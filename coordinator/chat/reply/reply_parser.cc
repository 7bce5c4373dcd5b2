#include "coordinator/chat/reply/reply_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace motley {
namespace {

using Kind = ReplyPart::Kind;

// Each is searched to the end of the answer, so after these no more are tried.
constexpr int kMaxUnfinishedCalls = 16;
constexpr size_t kLongWaitBytes = 256;
constexpr absl::string_view kThoughtEnding = "\n</think>";

// Takes text up to where a tag or the whitespace before one could begin.
absl::string_view TakePlain(Scanner& in) {
  const size_t begin = in.at();
  const absl::string_view rest = in.rest();
  in.MoveTo(begin + std::min(rest.find_first_of("< \t\n\r\f\v"), rest.size()));
  return in.Since(begin);
}

// A call in a thought cannot reach past the line that closes the thought, which
// a budget puts anywhere. One that breaks off there takes up its bytes, but is
// no call. Returns nothing if `text` has no such line.
std::optional<CallReading> ReadCallInClosedThought(absl::string_view text,
                                                   const ReplyRules& rules) {
  const size_t end = text.find(kThoughtEnding);
  if (end == text.npos) return std::nullopt;
  CallReading reading = ReadCall(text.substr(0, end + kThoughtEnding.size()),
                                 /*ended=*/false, /*bare_json=*/false, rules);
  if (reading.begun && reading.starved && !reading.call) reading.bytes = end;
  reading.starved = false;
  return reading;
}

}  // namespace

ReplyParser::ReplyParser(const ReplyRules& rules)
    : rules_(rules), has_text_(!rules.written.empty()) {
  if (rules.thought == Thought::kNever) {
    place_ = has_text_ ? Place::kText : Place::kTextStart;
  } else if (rules.thought == Thought::kOpened) {
    place_ = Place::kThoughtStart;
  } else if (rules.thought == Thought::kResumed) {
    place_ = Place::kThought;
  }
}

std::vector<ReplyPart> ReplyParser::Push(absl::string_view bytes) {
  const size_t known =
      held_.size() - std::min(held_.size(), kCallCloser.size());
  absl::StrAppend(&held_, bytes);
  // A pending call is read again from its start. Do that for a long one only
  // if it can have ended, or has grown by a part of its length.
  const absl::string_view latest = absl::string_view(held_).substr(known);
  if (undecided_bytes_ < kLongWaitBytes ||
      absl::StrContains(latest, kCallCloser) ||
      absl::StrContains(latest, kThoughtCloser) ||
      held_.size() > undecided_bytes_ + undecided_bytes_ / 16) {
    Drain(/*ended=*/false);
  }
  return std::exchange(parts_, {});
}

std::vector<ReplyPart> ReplyParser::Finish(bool ended) {
  finishing_ = true;
  Drain(ended);
  return std::exchange(parts_, {});
}

void ReplyParser::Drain(bool ended) {
  absl::string_view rest = held_;
  while (!rest.empty()) {
    Scanner in(rest, ended);
    if (!Step(in)) break;
    rest = in.rest();
  }
  held_.erase(0, held_.size() - rest.size());
  undecided_bytes_ = held_.size();
}

bool ReplyParser::Step(Scanner& in) {
  switch (place_) {
    case Place::kStart:
      return StepAtStart(in);
    case Place::kThoughtStart:
      return StepAtThoughtStart(in);
    case Place::kThought:
      return StepInThought(in);
    case Place::kAfterThought:
      return StepAfterThought(in);
    case Place::kTextStart:
    case Place::kText:
    case Place::kAfterCall:
      return StepInText(in);
    case Place::kDone:
      break;
  }
  in.MoveTo(in.rest().size());
  return true;
}

bool ReplyParser::StepAtStart(Scanner& in) {
  in.SkipSpace();
  Place next = Place::kTextStart;
  if (in.Take(kThoughtOpener)) {
    next = Place::kThoughtStart;
  } else if (in.Take(kThoughtCloser)) {
    next = Place::kAfterThought;
  } else {
    in.MoveTo(0);
  }
  if (!Certain(in)) return false;
  place_ = next;
  return true;
}

bool ReplyParser::StepAtThoughtStart(Scanner& in) {
  in.SkipSpace();
  // A model may repeat the tag with which the prompt ends.
  if (in.Take(kThoughtOpener)) in.SkipSpace();
  if (!Certain(in)) return false;
  EmitTag("<think>\n");
  place_ = Place::kThought;
  return true;
}

bool ReplyParser::StepInThought(Scanner& in) {
  if (const absl::string_view plain = TakePlain(in); !plain.empty()) {
    Emit(Kind::kThought, plain);
    return true;
  }
  in.SkipSpace();
  const size_t tag = in.at();
  if (in.Take(kThoughtCloser)) {
    EmitTag("\n</think>\n\n");
    place_ = Place::kAfterThought;
    return true;
  }
  CallReading reading;
  if (intent_ != Intent::kConsidered) reading = TakeCall(in, false);
  if (reading.call && intent_ == Intent::kUnknown) {
    const bool meant = Certain(in) && AreCallsMeant(in);
    if (!Certain(in)) return false;
    intent_ = meant ? Intent::kMeant : Intent::kConsidered;
    in.MoveTo(0);
    return true;
  }
  const bool only_space = !reading.call && in.Peek() == Scanner::kNothing;
  if (!Certain(in)) return false;
  if (reading.call) {
    EmitCall(*std::move(reading.call));
  } else if (reading.begun && reading.starved && !in.ended() &&
             !absl::StrContains(in.rest(), kThoughtCloser)) {
    in.MoveTo(tag + in.rest().size());
  } else if (!only_space) {
    in.Take("<");
    Emit(Kind::kThought, in.Since(0));
  }
  return true;
}

// Models forget to close a thought before they call, but they also draft calls
// while they think. Only what follows tells which.
bool ReplyParser::AreCallsMeant(Scanner& in) {
  bool thinks_on = false;
  while (Certain(in)) {
    in.SkipSpace();
    if (in.Take(kThoughtCloser)) {
      in.SkipSpace();
      return in.AtEnd();
    }
    const CallReading reading = TakeCall(in, false);
    if (reading.call) {
      thinks_on = false;
    } else if (in.Peek() == Scanner::kNothing ||
               (reading.begun && reading.starved && !in.ended())) {
      break;
    } else {
      thinks_on = true;
      in.Next();
      in.SkipTo('<');
    }
  }
  return in.ended() || !thinks_on;
}

bool ReplyParser::StepAfterThought(Scanner& in) {
  // The first line keeps its indentation.
  const size_t line_break = in.SkipSpace().rfind('\n');
  if (!Certain(in)) return false;
  if (line_break != absl::string_view::npos) in.MoveTo(line_break + 1);
  place_ = Place::kTextStart;
  return true;
}

bool ReplyParser::StepInText(Scanner& in) {
  if (rules_.tools.empty()) in.MoveTo(in.rest().size());
  if (place_ == Place::kText) TakePlain(in);
  if (in.at() > 0) {
    Emit(Kind::kText, in.Since(0));
    return true;
  }
  const bool after_call = place_ == Place::kAfterCall;
  in.SkipSpace();
  const size_t tag = in.at();
  CallReading reading = TakeCall(
      in, after_call ||
              (place_ == Place::kTextStart && rules_.form == CallForm::kBare));
  const bool only_space = !reading.call && in.Peek() == Scanner::kNothing;
  if (!Certain(in)) return false;
  if (reading.call) {
    place_ = Place::kAfterCall;
    EmitCall(*std::move(reading.call));
  } else if ((reading.begun || after_call) && reading.starved && !in.ended()) {
    in.MoveTo(tag + in.rest().size());
  } else if (after_call && (only_space || in.Take(kThoughtCloser))) {
    return Certain(in);
  } else {
    // What parts a call from the text after it is no part of that text.
    const size_t begin = after_call && !has_text_ ? tag : 0;
    const absl::string_view space = in.Since(begin);
    // Any model but Llama that writes its tag in a sentence is quoting it.
    const bool is_markup =
        (rules_.form == CallForm::kBare || !has_text_) && in.Take(kPythonTag);
    if (!is_markup) in.Take("<");
    if (!Certain(in)) return false;
    Emit(Kind::kText, is_markup ? space : in.Since(begin));
    place_ = Place::kText;
  }
  return true;
}

CallReading ReplyParser::TakeCall(Scanner& in, bool bare_json) {
  if (rules_.tools.empty() || unfinished_calls_ == kMaxUnfinishedCalls ||
      !(bare_json || in.Sees("<"))) {
    return {};
  }
  CallReading reading = ReadCall(in.rest(), in.ended(), bare_json, rules_);
  if (thinking() && reading.begun) {
    if (auto within = ReadCallInClosedThought(in.rest(), rules_)) {
      reading = *std::move(within);
    }
  }
  if (reading.starved) in.Starve();
  if (finishing_ && reading.starved && !reading.call) ++unfinished_calls_;
  in.MoveTo(in.at() + reading.bytes);
  return reading;
}

void ReplyParser::Emit(Kind kind, absl::string_view text) {
  if (text.empty()) return;
  if (kind == Kind::kText) has_text_ = true;
  if (rules_.thoughts_in_text) kind = Kind::kText;
  if (parts_.empty() || parts_.back().kind != kind) parts_.push_back({kind});
  absl::StrAppend(&parts_.back().text, text);
}

void ReplyParser::EmitCall(CallReading::Call call) {
  parts_.push_back(
      {Kind::kCall, std::move(call.arguments), std::move(call.name)});
  if (!rules_.parallel_calls) place_ = Place::kDone;
}

void ReplyParser::EmitTag(absl::string_view tag) {
  if (rules_.thoughts_in_text) Emit(Kind::kThought, tag);
}

}  // namespace motley

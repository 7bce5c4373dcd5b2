#include "coordinator/chat/reply/reply_constraint.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/chat/grammar/json_schema.h"
#include "coordinator/chat/reply/call_grammar.h"

namespace motley {

// The few tokens of a vocabulary that matter at the edges of a thought.
struct TagTokens {
  std::vector<int32_t> closing;   // What is forced when the budget is spent.
  std::vector<int32_t> opening;   // Each can be a part of the opening tag.
  std::vector<int32_t> crossing;  // Each can go on after the end of a tag.
  std::vector<int32_t> blank;     // Only line breaks.
  std::vector<int32_t> controls;  // The control tokens that are tags of calls.
};

namespace {

// A spent thought may finish its character or its own closing tag.
constexpr int kGraceTokens = 4;
constexpr int kMaxBlankTokens = 2;  // Between a thought and a bound answer.

bool IsBlank(absl::string_view piece) {
  return !piece.empty() && piece.find_first_not_of('\n') == piece.npos;
}

bool CanBeInOpener(absl::string_view piece) {
  const size_t end = piece.find('>');
  return end == piece.npos
             ? !piece.empty() && absl::StrContains(kThoughtOpener, piece)
             : absl::EndsWith(kThoughtOpener, piece.substr(0, end + 1));
}

TagTokens IndexTags(const Tokenizer& tokenizer) {
  TagTokens tags = {.closing =
                        tokenizer.Encode(PromptText::Markup("\n</think>"))};
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const absl::string_view piece = tokenizer.Piece(token);
    if (tokenizer.IsControl(token)) {
      if (piece == kThoughtOpener) tags.opening.push_back(token);
      if (piece == kCallOpener || piece == kCallCloser) {
        tags.controls.push_back(token);
      }
      continue;
    }
    if (CanBeInOpener(piece)) tags.opening.push_back(token);
    if (IsBlank(piece)) tags.blank.push_back(token);
    if (!piece.empty() && piece.find('>') < piece.size() - 1) {
      tags.crossing.push_back(token);
    }
  }
  return tags;
}

void SetAllowed(int32_t token, bool allowed, TokenMask& mask) {
  const uint32_t bit = 1U << (token % 32);
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// Follows an answer into its thought and out again, by its text, so that it
// does not matter in which tokens a model spells the tags.
class ThoughtConstraint final : public TokenConstraint {
 public:
  ThoughtConstraint(const Tokenizer& tokenizer, const TagTokens& tags,
                    const ReplyRules& rules,
                    std::optional<GrammarMatcher> answer)
      : tokenizer_(tokenizer),
        tags_(tags),
        budget_(rules.thought_budget),
        call_ends_thought_(rules.call_required &&
                           rules.form != CallForm::kBare),
        answer_(std::move(answer)),
        state_{.phase = rules.thought == Thought::kMayOpen ? Phase::kUndecided
                                                           : Phase::kThinking,
               .answer = answer_} {
    CloseIfSpent(state_);
  }

  std::shared_ptr<const TokenMask> Allowed(
      absl::Span<const int32_t> drafts) override {
    if (drafts.empty()) return AllowedIn(state_);
    State state = state_;
    for (const int32_t token : drafts) Advance(token, state);
    return AllowedIn(state);
  }

  void Accept(int32_t token) override { Advance(token, state_); }

  absl::Status status() const override {
    return state_.answer ? state_.answer->status() : absl::OkStatus();
  }

 private:
  enum class Phase : uint8_t {
    kUndecided,  // Whether there will be a thought.
    kThinking,
    kClosing,
    kBlank,
    kAnswering,
  };

  struct State {
    void Enter(Phase next) {
      phase = next;
      tokens = 0;
      tag.clear();
    }

    Phase phase;
    int tokens = 0;         // In this phase.
    std::string tag;        // The start of one, with which the text ends.
    int missing_bytes = 0;  // Of its last character.
    // Unset if the answer is free, or if the text can only become a thought.
    std::optional<GrammarMatcher> answer;
  };

  // Returns whether the token is allowed, as far as the tags decide that.
  bool Advance(int32_t token, State& state) const {
    ++state.tokens;
    absl::string_view piece = tokenizer_.Piece(token);
    switch (state.phase) {
      case Phase::kUndecided:
        return AdvanceUndecided(token, state);
      case Phase::kThinking:
        if (tokenizer_.IsControl(token) && piece != kThoughtCloser &&
            piece != kCallOpener) {
          piece = "";
        }
        return Think(piece, state);
      case Phase::kClosing:
        if (state.tokens == std::ssize(tags_.closing))
          state.Enter(Phase::kBlank);
        return true;
      case Phase::kBlank:
        if (IsBlank(piece) && state.tokens <= kMaxBlankTokens) return true;
        state.Enter(Phase::kAnswering);
        break;
      case Phase::kAnswering:
        break;
    }
    return !state.answer || state.answer->Accept(token);
  }

  bool AdvanceUndecided(int32_t token, State& state) const {
    absl::StrAppend(&state.tag, tokenizer_.Piece(token));
    if (!answer_) absl::StripLeadingAsciiWhitespace(&state.tag);
    if (absl::StartsWith(state.tag, kThoughtOpener)) {
      const std::string rest = state.tag.substr(kThoughtOpener.size());
      state.Enter(Phase::kThinking);
      state.answer = answer_;
      return Think(rest, state);
    }
    if (state.answer && !state.answer->Accept(token)) state.answer.reset();
    if (absl::StartsWith(kThoughtOpener, state.tag)) return true;
    state.Enter(Phase::kAnswering);
    return state.answer.has_value();
  }

  bool Think(absl::string_view text, State& state) const {
    for (size_t i = 0; i < text.size(); ++i) {
      Note(text[i], state);
      absl::string_view rest = text.substr(i + 1);
      if (state.tag == kThoughtCloser) {
        while (absl::StartsWith(rest, "\n")) rest.remove_prefix(1);
        state.Enter(rest.empty() ? Phase::kBlank : Phase::kAnswering);
        return !state.answer || state.answer->AcceptText(rest);
      }
      if (state.tag == kCallOpener && call_ends_thought_) {
        state.Enter(Phase::kAnswering);
        return state.answer->AcceptText(absl::StrCat(kCallOpener, rest));
      }
    }
    CloseIfSpent(state);
    return true;
  }

  static void Note(char c, State& state) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0xC0) {
      state.missing_bytes = 1 + (byte >= 0xE0) + (byte >= 0xF0);
    } else if (byte < 0x80) {
      state.missing_bytes = 0;
    } else if (state.missing_bytes > 0) {
      --state.missing_bytes;
    }
    if (c == '<') state.tag.clear();
    state.tag += c;
    if (!absl::StartsWith(kThoughtCloser, state.tag) &&
        !absl::StartsWith(kCallOpener, state.tag)) {
      state.tag.clear();
    }
  }

  void CloseIfSpent(State& state) const {
    if (!budget_ || state.phase != Phase::kThinking) return;
    const bool tidy = state.missing_bytes == 0 && state.tag.empty();
    if (state.tokens - (tidy ? 0 : kGraceTokens) >= *budget_) {
      state.Enter(Phase::kClosing);
    }
  }

  std::shared_ptr<const TokenMask> AllowedIn(State& state) {
    if (state.phase == Phase::kClosing) {
      auto mask = std::make_shared<TokenMask>(Words());
      SetAllowed(tags_.closing[state.tokens], true, *mask);
      return mask;
    }
    if (!answer_) return nullptr;
    if (state.phase == Phase::kThinking) return AllowedInThought(state);
    if (state.phase == Phase::kUndecided)
      return AlsoAllow(tags_.opening, state);
    if (state.phase == Phase::kBlank) return AlsoAllow(tags_.blank, state);
    return state.answer ? state.answer->Allowed()
                        : std::make_shared<TokenMask>(Words());
  }

  // What the grammar allows, and those of `candidates` that the tags do.
  std::shared_ptr<const TokenMask> AlsoAllow(
      absl::Span<const int32_t> candidates, State& state) const {
    auto mask = std::make_shared<TokenMask>();
    if (state.answer) *mask = *state.answer->Allowed();
    mask->resize(Words());
    for (const int32_t token : candidates) {
      State next = state;
      if (Advance(token, next)) SetAllowed(token, true, *mask);
    }
    return mask;
  }

  // Anything, but to end without an answer or to run into a wrong one.
  std::shared_ptr<const TokenMask> AllowedInThought(const State& state) {
    std::shared_ptr<const TokenMask>& known = thought_masks_[state.tag];
    if (known != nullptr) return known;
    auto mask = std::make_shared<TokenMask>(Words(), ~0U);
    for (int32_t token = tokenizer_.size(); token % 32 != 0; ++token) {
      SetAllowed(token, false, *mask);
    }
    for (const int32_t token : tokenizer_.end_tokens()) {
      SetAllowed(token, false, *mask);
    }
    for (const int32_t token : tags_.crossing) {
      State next = state;
      if (!Advance(token, next)) SetAllowed(token, false, *mask);
    }
    return known = std::move(mask);
  }

  size_t Words() const { return (tokenizer_.size() + 31) / 32; }

  const Tokenizer& tokenizer_;
  const TagTokens& tags_;
  const std::optional<int> budget_;
  const bool call_ends_thought_;
  const std::optional<GrammarMatcher> answer_;  // At its start.
  State state_;
  std::map<std::string, std::shared_ptr<const TokenMask>> thought_masks_;
};

}  // namespace

ConstraintMaker::ConstraintMaker(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), compiler_(tokenizer) {}

ConstraintMaker::~ConstraintMaker() = default;

absl::StatusOr<std::shared_ptr<TokenConstraint>> ConstraintMaker::Make(
    const ReplyRules& rules, absl::string_view gbnf,
    absl::string_view json_schema) {
  if (!gbnf.empty() && !json_schema.empty()) {
    return absl::InvalidArgumentError(
        "The request has both a grammar and a JSON schema. Send one of them.");
  }
  std::optional<GrammarMatcher> answer;
  if (rules.call_required || !gbnf.empty() || !json_schema.empty()) {
    ASSIGN_OR_RETURN(answer, CompileAnswer(rules, gbnf, json_schema));
    // If the grammar cannot go on from that text, it starts after it.
    answer->AcceptText(rules.written);
  }
  if (rules.thought == Thought::kNever || rules.thought == Thought::kClosed ||
      (!answer && !rules.thought_budget)) {
    return answer ? ConstraintOf(*std::move(answer)) : nullptr;
  }
  return std::make_shared<ThoughtConstraint>(tokenizer_, tags(), rules,
                                             std::move(answer));
}

absl::StatusOr<GrammarMatcher> ConstraintMaker::CompileAnswer(
    const ReplyRules& rules, absl::string_view gbnf,
    absl::string_view json_schema) {
  std::string root = "root ::= calls\n";
  if (!rules.call_required) {
    if (!gbnf.empty()) return compiler_.Compile(gbnf);
    if (rules.tools.empty()) {
      ASSIGN_OR_RETURN(root, SchemaToGbnf(json_schema));
      return compiler_.Compile(root);
    }
    ASSIGN_OR_RETURN(root, SchemaToGbnf(json_schema, "answer"));
    root += "\nroot ::= answer | calls\n";
  }
  absl::StatusOr<GrammarMatcher> typed =
      compiler_.Compile(root + CallGrammar(rules, true), tags().controls);
  if (!absl::IsInvalidArgument(typed.status())) return typed;
  return compiler_.Compile(root + CallGrammar(rules, false), tags().controls);
}

const TagTokens& ConstraintMaker::tags() {
  absl::call_once(indexed_, [this] {
    tags_ = std::make_unique<const TagTokens>(IndexTags(tokenizer_));
  });
  return *tags_;
}

}  // namespace motley

#include "coordinator/chat/grammar/edition.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace motley::grammar {
namespace {

// Allows what whole-token nodes take.
void AllowNamed(const std::vector<Node>& nodes, const TokenMask& text_tokens,
                TokenMask& mask) {
  std::vector<int32_t> excepted;
  for (const Node& node : nodes) {
    if (node.kind == Node::kToken) {
      Allow(mask, node.other);
    } else {
      excepted.push_back(node.other);
    }
  }
  if (excepted.empty()) return;
  TokenMask others = text_tokens;
  // Of two different exceptions, each allows the other's token.
  if (const auto [low, high] = std::ranges::minmax(excepted); low == high) {
    others[low / 32] &= ~(1U << low % 32);
  }
  AllowAll(mask, others);
}

}  // namespace

Edition::Edition(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)),
      automaton_(grammar_->network, grammar_->index->longest_bytes()) {}

int64_t Edition::bytes() const {
  const absl::MutexLock lock(&mutex_);
  const int64_t mask_bytes = SizeInBytes(grammar_->index->text_tokens());
  return automaton_.bytes() + std::ssize(masks_) * mask_bytes;
}

State Edition::Start() {
  const absl::MutexLock lock(&mutex_);
  automaton_.BeginTask();
  return Checked(automaton_.Start());
}

State Edition::AfterText(State state, absl::string_view bytes) {
  const absl::MutexLock lock(&mutex_);
  automaton_.BeginTask();
  return Checked(automaton_.Next(state, bytes));
}

std::optional<State> Edition::AfterToken(State state, int32_t token) {
  const Tokenizer& tokenizer = *grammar_->tokenizer;
  const bool is_text = Allows(grammar_->index->text_tokens(), token);
  const absl::MutexLock lock(&mutex_);
  if (absl::c_linear_search(tokenizer.end_tokens(), token) &&
      automaton_.IsComplete(state)) {
    return kDead;
  }
  automaton_.BeginTask();
  const State by_spelling =
      is_text || absl::c_linear_search(grammar_->spelled_tokens, token)
          ? automaton_.Next(state, tokenizer.Piece(token))
          : kDead;
  const State next =
      Checked(automaton_.TakeToken(state, token, is_text, by_spelling));
  return next == kDead ? std::nullopt : std::optional(next);
}

std::pair<std::shared_ptr<Edition>, State> Edition::Successor(
    State state) const {
  const auto next = std::make_shared<Edition>(grammar_);
  const absl::MutexLock lock(&mutex_);
  const absl::MutexLock next_lock(&next->mutex_);
  Automaton& fresh = next->automaton_;
  state = fresh.Import(automaton_, state);
  return {next, fresh.bytes() > kFullBytes / 2 ? kTooCostly : state};
}

std::shared_ptr<const TokenMask> Edition::MaskAt(State state) {
  const absl::MutexLock lock(&mutex_);
  automaton_.BeginTask();
  if (!masks_.contains(state)) state = automaton_.Blurred(state);
  if (const auto known = masks_.find(state); known != masks_.end()) {
    return known->second;
  }
  auto mask = std::make_shared<const TokenMask>(ComputeMask(state));
  if (automaton_.overworked()) return nullptr;
  return masks_[state] = std::move(mask);
}

TokenMask Edition::ComputeMask(State state) {
  const Tokenizer& tokenizer = *grammar_->tokenizer;
  TokenMask mask = grammar_->index->Fitting(automaton_, state);
  for (const int32_t token : grammar_->spelled_tokens) {
    if (automaton_.Next(state, tokenizer.Piece(token)) != kDead) {
      Allow(mask, token);
    }
  }
  AllowNamed(automaton_.TokenNodes(state), grammar_->index->text_tokens(),
             mask);
  if (automaton_.IsComplete(state)) {
    for (const int32_t token : tokenizer.end_tokens()) Allow(mask, token);
  }
  return mask;
}

}  // namespace motley::grammar

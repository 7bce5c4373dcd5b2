#include "coordinator/chat/grammar/token_index.h"

#include <algorithm>
#include <cstddef>
#include <optional>

#include "absl/algorithm/container.h"
#include "base/units.h"

namespace motley::grammar {
namespace {

// Longer tokens are rare, and go to the last part.
constexpr int kLongestInChars = 24;
// An alphabet also leads to states that no token does. Beyond these limits, a
// walk is cheaper.
constexpr size_t kMostStates = 64;
constexpr int64_t kMostWork = Automaton::kWorkOfTask / 10;

// Each holds the one before. The first serves names and addresses. The last
// leaves out what ends a JSON string, a line, or the text before a tag.
std::vector<CharSet> Alphabets() {
  return {{{'A', 'Z'}, {'a', 'z'}},
          {{' ', ' '}, {'A', 'Z'}, {'a', 'z'}},
          {{' ', ' '}, {'A', 'Z'}, {'a', 'z'}, {0x80, kLastChar}},
          Complement(
              {{0, 0x1F}, {'"', '"'}, {'<', '<'}, {'\\', '\\'}, {0x7F, 0x7F}})};
}

struct Placing {
  size_t part = 0;
  int chars = 0;
};

Placing Place(absl::string_view text, const std::vector<CharSet>& alphabets) {
  Placing placing;
  while (!text.empty() && placing.part < alphabets.size()) {
    const std::optional<char32_t> code = ConsumeChar(text);
    if (!code || ++placing.chars > kLongestInChars) return {alphabets.size()};
    while (placing.part < alphabets.size() &&
           !Contains(alphabets[placing.part], *code)) {
      ++placing.part;
    }
  }
  return placing;
}

using States = std::vector<State>;

void MakeSet(States& states) {
  std::ranges::sort(states);
  states.erase(std::ranges::unique(states).begin(), states.end());
}

// Where one character of the alphabet can lead from any of `states`.
States AfterChar(Automaton& automaton, const States& states,
                 const std::vector<Utf8Form>& alphabet) {
  States all;
  States from;
  States to;
  for (const Utf8Form& form : alphabet) {
    from = states;
    for (const auto [low, high] : form) {
      to.clear();
      for (const State state : from) {
        for (int byte = low; byte <= high; byte = automaton.NextClass(byte)) {
          const State next = automaton.Next(state, byte);
          if (to.empty() || to.back() != next) to.push_back(next);
        }
      }
      MakeSet(to);
      from.swap(to);
    }
    all.insert(all.end(), from.begin(), from.end());
  }
  MakeSet(all);
  return all;
}

// The length up to which `state` takes every text of the alphabet, if it takes
// none that is longer and could be a token.
std::optional<int> FreeLength(Automaton& automaton, State state,
                              const std::vector<Utf8Form>& alphabet) {
  States states = {state};
  States seen = states;
  for (int length = 0; length < kLongestInChars; ++length) {
    if (automaton.work_done() > kMostWork) return std::nullopt;
    states = AfterChar(automaton, states, alphabet);
    if (states.back() == kDead) return length;
    if (states.front() == kDead || states.size() > kMostStates) {
      return std::nullopt;
    }
    // With nothing new, all that can ever be reached is alive.
    if (std::ranges::includes(seen, states)) break;
    seen.insert(seen.end(), states.begin(), states.end());
    MakeSet(seen);
  }
  return kLongestInChars;
}

}  // namespace

void AllowAll(TokenMask& mask, const TokenMask& other) {
  for (size_t i = 0; i < other.size(); ++i) mask[i] |= other[i];
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : text_tokens_(DivideRoundingUp(tokenizer.size(), 32)) {
  const std::vector<CharSet> alphabets = Alphabets();
  for (const CharSet& alphabet : alphabets) {
    parts_.push_back(
        {Utf8FormsOf(alphabet), std::vector(kLongestInChars, text_tokens_)});
  }
  parts_.emplace_back();

  std::vector<std::vector<Entry>> entries(parts_.size());
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const absl::string_view text = tokenizer.Piece(token);
    longest_bytes_ = std::max(longest_bytes_, static_cast<int>(text.size()));
    if (text.empty() || text.size() > UINT16_MAX ||
        tokenizer.IsControl(token) ||
        absl::c_linear_search(tokenizer.end_tokens(), token)) {
      continue;
    }
    Allow(text_tokens_, token);
    const auto [part, chars] = Place(text, alphabets);
    entries[part].emplace_back(text, token);
    if (part == alphabets.size()) continue;
    Allow(parts_[part].by_length[chars - 1], token);
  }
  for (size_t p = 0; p < parts_.size(); ++p) {
    std::vector<TokenMask>& masks = parts_[p].by_length;
    for (size_t i = 1; i < masks.size(); ++i) AllowAll(masks[i], masks[i - 1]);
    parts_[p].trie = TrieOf(std::move(entries[p]));
  }
}

std::vector<TokenIndex::TrieNode> TokenIndex::TrieOf(
    std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::first);
  std::vector<TrieNode> trie;
  std::vector<size_t> path;  // The nodes that spell the previous text.
  const auto leave_all_but = [&](size_t kept) {
    for (; path.size() > kept; path.pop_back()) {
      trie[path.back()].end = static_cast<int32_t>(trie.size());
    }
  };
  absl::string_view previous;
  for (const auto& [text, token] : entries) {
    if (text == previous) {
      twins_.emplace_back(trie.back().token, token);
      continue;
    }
    leave_all_but(std::ranges::mismatch(text, previous).in1 - text.begin());
    while (path.size() < text.size()) {
      trie.push_back({.token = -1,
                      .depth = static_cast<uint16_t>(path.size()),
                      .byte = static_cast<uint8_t>(text[path.size()])});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    previous = text;
  }
  leave_all_but(0);
  return trie;
}

TokenMask TokenIndex::Fitting(Automaton& automaton, State state) const {
  TokenMask mask(text_tokens_.size());
  for (const Part& part : parts_) {
    const std::optional<int> length =
        part.alphabet.empty() ? std::nullopt
                              : FreeLength(automaton, state, part.alphabet);
    if (!length) {
      Walk(part, automaton, state, mask);
    } else if (*length > 0) {
      AllowAll(mask, part.by_length[*length - 1]);
    }
  }
  for (const auto& [token, twin] : twins_) {
    if (Allows(mask, token)) Allow(mask, twin);
  }
  return mask;
}

void TokenIndex::Walk(const Part& part, Automaton& automaton, State state,
                      TokenMask& mask) const {
  States path(longest_bytes_ + 1, state);
  for (size_t at = 0; at < part.trie.size();) {
    const TrieNode& node = part.trie[at];
    const State next = automaton.Next(path[node.depth], node.byte);
    if (next == kDead) {
      at = node.end;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token >= 0) Allow(mask, node.token);
    ++at;
  }
}

}  // namespace motley::grammar

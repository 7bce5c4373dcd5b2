// A grammar as a graph over bytes, in which one rule can call another.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_NETWORK_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_NETWORK_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/chat/grammar/characters.h"

namespace motley::grammar {

// Every network begins with these nodes.
inline constexpr int32_t kNever = 0;
inline constexpr int32_t kRuleEnd = 1;

inline constexpr int32_t kUnbounded = -1;

// It does what its kind says, and goes on at `next`.
struct Node {
  enum Kind : uint8_t {
    kFork,        // Or it goes on at `other`.
    kByte,        // Takes one of `bytes`.
    kToken,       // Takes the token `other`.
    kOtherToken,  // Takes any token of text but that.
    kCall,        // Runs the rule at `other` from `least` to `most` times.
    kReturn,
  };

  Kind kind = kFork;
  // Of a call that runs at most once, and after which its own rule ends.
  bool is_last = false;
  ByteValues bytes = {};
  int32_t next = kNever;
  int32_t other = kNever;
  int32_t least = 0;  // 0 if the rule can match nothing.
  int32_t most = 0;
};

// Every node that can be reached, other than kNever, leads to its rule's end.
// So a match that has begun can always be completed.
struct Network {
  std::vector<Node> nodes;
  int32_t root = kNever;  // It stays so if the grammar matches no text.
};

class NetworkBuilder {
 public:
  // A part of the graph, whose exit has no `next` yet. Each is used once.
  struct Piece {
    int32_t entry, exit;
  };

  int size() const { return static_cast<int>(nodes_.size()); }

  Piece Empty() { return Add({}); }
  Piece Text(absl::string_view bytes);
  Piece OneOf(const CharSet& set);
  Piece Token(int32_t token, bool negated);
  Piece Call(int32_t rule);
  Piece Then(Piece first, Piece second);
  Piece Either(absl::Span<const Piece> choices);
  // Takes the same room for any counts.
  Piece Repeat(Piece piece, int least, int most);

  // A rule can be called before it is defined.
  int32_t DeclareRule() { return Empty().entry; }
  void DefineRule(int32_t rule, Piece body);

  Network Finish(int32_t root) &&;

 private:
  Piece Add(const Node& node);

  std::vector<Node> nodes_ = {{}, {.kind = Node::kReturn}};
};

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_NETWORK_H_

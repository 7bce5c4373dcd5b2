#include "coordinator/chat/grammar/network.h"

#include <cstddef>
#include <utility>

#include "absl/functional/function_ref.h"

namespace motley::grammar {
namespace {

using Piece = NetworkBuilder::Piece;
using Flags = std::vector<bool>;

bool Branches(const Node& node) {
  return node.kind == Node::kFork || node.kind == Node::kCall;
}

// Flags kRuleEnd, and then every node for which `follows` comes to hold. That
// may look only at the flags of the node's successors.
Flags SpreadBack(const std::vector<Node>& nodes,
                 absl::FunctionRef<bool(const Node&, const Flags&)> follows) {
  // Linked lists of the edges into each node. Node i has edges 2i and 2i + 1.
  std::vector<int32_t> first(nodes.size(), -1);
  std::vector<int32_t> link(2 * nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    link[2 * i] = std::exchange(first[nodes[i].next], 2 * i);
    if (Branches(nodes[i])) {
      link[2 * i + 1] = std::exchange(first[nodes[i].other], 2 * i + 1);
    }
  }
  Flags flags(nodes.size());
  flags[kRuleEnd] = true;
  for (std::vector<int32_t> news = {kRuleEnd}; !news.empty();) {
    int32_t edge = first[news.back()];
    for (news.pop_back(); edge >= 0; edge = link[edge]) {
      if (flags[edge / 2] || !follows(nodes[edge / 2], flags)) continue;
      flags[edge / 2] = true;
      news.push_back(edge / 2);
    }
  }
  return flags;
}

bool CanEnd(const Node& node, const Flags& can) {
  if (node.kind == Node::kFork) return can[node.next] || can[node.other];
  return can[node.next] &&
         (node.kind != Node::kCall || node.least == 0 || can[node.other]);
}

bool CanEndAtOnce(const Node& node, const Flags& can) {
  return Branches(node) && CanEnd(node, can);
}

bool MustEndAtOnce(const Node& node, const Flags& must) {
  return node.kind == Node::kFork && node.other == kNever && must[node.next];
}

}  // namespace

Piece NetworkBuilder::Add(const Node& node) {
  nodes_.push_back(node);
  return {size() - 1, size() - 1};
}

Piece NetworkBuilder::Text(absl::string_view bytes) {
  Piece text = Empty();
  for (const uint8_t byte : bytes) {
    text = Then(text, Add({.kind = Node::kByte, .bytes = {byte, byte}}));
  }
  return text;
}

Piece NetworkBuilder::OneOf(const CharSet& set) {
  std::vector<Piece> choices;
  for (const Utf8Form& form : Utf8FormsOf(set)) {
    Piece& choice =
        choices.emplace_back(Add({.kind = Node::kByte, .bytes = form[0]}));
    for (size_t i = 1; i < form.size(); ++i) {
      choice = Then(choice, Add({.kind = Node::kByte, .bytes = form[i]}));
    }
  }
  return Either(choices);
}

Piece NetworkBuilder::Token(int32_t token, bool negated) {
  return Add(
      {.kind = negated ? Node::kOtherToken : Node::kToken, .other = token});
}

Piece NetworkBuilder::Call(int32_t rule) {
  return Add({.kind = Node::kCall, .other = rule, .least = 1, .most = 1});
}

Piece NetworkBuilder::Then(Piece first, Piece second) {
  nodes_[first.exit].next = second.entry;
  return {first.entry, second.exit};
}

Piece NetworkBuilder::Either(absl::Span<const Piece> choices) {
  if (choices.size() == 1) return choices.front();
  Piece all = {kNever, Empty().exit};
  for (const Piece choice : choices) {
    nodes_[choice.exit].next = all.exit;
    all.entry = Add({.next = choice.entry, .other = all.entry}).entry;
  }
  return all;
}

Piece NetworkBuilder::Repeat(Piece piece, int least, int most) {
  if (most == 0) return Empty();
  if (most == 1) return least == 1 ? piece : Either({piece, Empty()});
  if (most == kUnbounded && least <= 1) {
    const Piece loop = Add({.other = piece.entry});
    const Piece at_least_once = Then(piece, loop);
    return least == 1 ? at_least_once : loop;
  }
  nodes_[piece.exit].next = kRuleEnd;
  return Add({.kind = Node::kCall,
              .other = piece.entry,
              .least = least,
              .most = most});
}

void NetworkBuilder::DefineRule(int32_t rule, Piece body) {
  nodes_[rule].next = body.entry;
  nodes_[body.exit].next = kRuleEnd;
}

Network NetworkBuilder::Finish(int32_t root) && {
  const Flags can_end = SpreadBack(nodes_, CanEnd);
  for (Node& node : nodes_) {
    if (!can_end[node.next]) node.next = kNever;
    if (Branches(node) && !can_end[node.other]) node.other = kNever;
  }
  const Flags can_be_empty = SpreadBack(nodes_, CanEndAtOnce);
  const Flags is_end = SpreadBack(nodes_, MustEndAtOnce);
  for (Node& node : nodes_) {
    if (node.kind != Node::kCall) continue;
    if (can_be_empty[node.other]) node.least = 0;
    node.is_last = node.most == 1 && is_end[node.next];
  }
  return {std::move(nodes_), can_end[root] ? root : kNever};
}

}  // namespace motley::grammar

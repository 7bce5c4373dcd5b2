#include "model/tokenizer/special_tokens.h"

namespace motley {

SpecialTokens::SpecialTokens(const Vocabulary& vocabulary) : nodes_(1) {
  for (int32_t token = 0; token < vocabulary.size(); ++token) {
    const bool is_control = vocabulary.IsControl(token);
    if (!is_control && vocabulary.type(token) != TokenType::kUserDefined) {
      continue;
    }
    const absl::string_view piece = vocabulary.Piece(token);
    if (piece.empty() || piece.size() > kMaxBytes) continue;
    first_bytes_.set(static_cast<uint8_t>(piece.front()));
    size_t node = 0;
    for (const char byte : piece) {
      node = children_.try_emplace({node, byte}, nodes_.size()).first->second;
      if (node == nodes_.size()) nodes_.emplace_back();
    }
    if (nodes_[node].token == kNoToken) nodes_[node] = {token, is_control};
  }
}

SpecialTokens::Match SpecialTokens::LongestPrefix(absl::string_view text,
                                                  size_t markup_bytes) const {
  Match longest;
  if (text.empty() || !first_bytes_[static_cast<uint8_t>(text.front())]) {
    return longest;
  }
  size_t index = 0;
  for (size_t bytes = 1; bytes <= text.size(); ++bytes) {
    const auto child = children_.find({index, text[bytes - 1]});
    if (child == children_.end()) break;
    index = child->second;
    const Node& node = nodes_[index];
    if (node.token != kNoToken && (!node.is_control || bytes <= markup_bytes)) {
      longest = {node.token, bytes};
    }
  }
  return longest;
}

}  // namespace motley

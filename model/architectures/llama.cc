// Llama, and Qwen2, which differs in how it pairs dimensions and in having
// biases.

#include "model/architectures/architectures.h"

namespace motley {
namespace {

BlockSpec ReadBlock(SpecReader& reader, Pairing pairing) {
  return {
      .mixer_norm = reader.Tensor("attn_norm.weight", {reader.width()}),
      .mixer = reader.Attention(pairing),
      .feed_forward_norm = reader.Tensor("ffn_norm.weight", {reader.width()}),
      .feed_forward = reader.SwiGlu("")};
}

}  // namespace

BlockSpec ReadLlamaBlock(SpecReader& reader) {
  if (reader.Int("expert_count", 0) > 0) reader.Refuse("experts");
  return ReadBlock(reader, Pairing::kAdjacent);
}

BlockSpec ReadQwen2Block(SpecReader& reader) {
  return ReadBlock(reader, Pairing::kHalves);
}

}  // namespace motley

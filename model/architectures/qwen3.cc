// Qwen3, dense and with experts.

#include "model/architectures/architectures.h"

namespace motley {
namespace {

BlockSpec ReadAllButFeedForward(SpecReader& reader) {
  return {
      .mixer_norm = reader.Tensor("attn_norm.weight", {reader.width()}),
      .mixer = reader.NormedAttention(),
      .feed_forward_norm = reader.Tensor("ffn_norm.weight", {reader.width()})};
}

}  // namespace

BlockSpec ReadQwen3Block(SpecReader& reader) {
  BlockSpec block = ReadAllButFeedForward(reader);
  block.feed_forward = reader.SwiGlu("");
  return block;
}

BlockSpec ReadQwen3MoeBlock(SpecReader& reader) {
  BlockSpec block = ReadAllButFeedForward(reader);
  block.feed_forward = reader.Experts();
  return block;
}

}  // namespace motley

// Qwen3.5 and 3.6: gated delta nets with gated attention between them, dense or
// with routed experts and a shared one.

#include <utility>

#include "absl/strings/str_cat.h"
#include "model/architectures/architectures.h"

namespace motley {
namespace {

bool IsRecurrent(SpecReader& reader) {
  if (!reader.HasKey("attention.recurrent_layers")) {
    return (reader.layer() + 1) % reader.Size("full_attention_interval", 4) !=
           0;
  }
  const std::vector<int64_t> flags = reader.Ints("attention.recurrent_layers");
  const bool listed = reader.layer() < std::ssize(flags);
  reader.Require(listed, "attention.recurrent_layers is too short");
  return listed && flags[reader.layer()] != 0;
}

DeltaNetSpec ReadDeltaNet(SpecReader& reader) {
  const int key_heads = reader.Size("ssm.group_count");
  const int heads = reader.Size("ssm.time_step_rank");
  const int size = reader.Size("ssm.state_size", {}, kMaxDeltaHeadSize);
  const int taps = reader.Size("ssm.conv_kernel", {}, kMaxConvTaps);
  reader.Require(heads % key_heads == 0,
                 "the delta net's value heads cannot share its key heads");
  if (size % kDeltaHeadMultiple != 0) {
    reader.Refuse(absl::StrCat("delta-net heads of size ", size));
  }
  const int width = reader.width();
  const int values = heads * size;
  const int channels = 2 * key_heads * size + values;
  return {.key_heads = key_heads,
          .value_heads = heads,
          .head_size = size,
          .qkv = reader.Tensor("attn_qkv.weight", {width, channels}),
          .gate = reader.Tensor("attn_gate.weight", {width, values}),
          .alpha = reader.Tensor("ssm_alpha.weight", {width, heads}),
          .beta = reader.Tensor("ssm_beta.weight", {width, heads}),
          .output = reader.Tensor("ssm_out.weight", {values, width}),
          .conv = reader.Tensor("ssm_conv1d.weight", {taps, channels}),
          .alpha_bias = reader.Tensor("ssm_dt.bias", {heads}),
          .decay_rate = reader.Tensor("ssm_a", {heads}),
          .norm = reader.Tensor("ssm_norm.weight", {size})};
}

BlockSpec ReadAllButFeedForward(SpecReader& reader) {
  BlockSpec block = {
      .mixer_norm = reader.Tensor("attn_norm.weight", {reader.width()}),
      .feed_forward_norm =
          reader.Tensor("post_attention_norm.weight", {reader.width()})};
  if (IsRecurrent(reader)) {
    block.mixer = ReadDeltaNet(reader);
  } else {
    block.mixer = reader.NormedAttention(/*gated=*/true);
  }
  return block;
}

}  // namespace

BlockSpec ReadQwen35Block(SpecReader& reader) {
  BlockSpec block = ReadAllButFeedForward(reader);
  block.feed_forward = reader.SwiGlu("");
  return block;
}

BlockSpec ReadQwen35MoeBlock(SpecReader& reader) {
  BlockSpec block = ReadAllButFeedForward(reader);
  MoeSpec moe = reader.Experts();
  moe.shared = reader.SwiGlu("_shexp");
  moe.shared_gate =
      reader.Tensor("ffn_gate_inp_shexp.weight", {reader.width()});
  block.feed_forward = std::move(moe);
  return block;
}

}  // namespace motley

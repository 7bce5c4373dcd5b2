// Qwen3-Next, Qwen3.5 and 3.6: gated delta nets with gated attention between
// them, dense or with routed experts and a shared one.

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/architectures/architectures.h"

namespace motley {
namespace {

bool IsRecurrent(SpecReader& reader) {
  if (reader.in_drafter()) return false;
  if (const auto flag = reader.OfLayer("attention.recurrent_layers")) {
    return *flag != 0;
  }
  // Ollama's files give these layers no key heads.
  if (const auto kv_heads = reader.OfLayer("attention.head_count_kv");
      kv_heads &&
      std::ranges::count(reader.Ints("attention.head_count_kv"), 0) > 0) {
    return *kv_heads == 0;
  }
  return (reader.layer() + 1) % reader.Size("full_attention_interval", 4) != 0;
}

// Qwen3-Next joins projections, and stores their rows by key head.
void ReadProjections(SpecReader& reader, DeltaNetSpec& net) {
  const int width = reader.width();
  const int size = net.head_size;
  const int group = std::max(net.value_heads / net.key_heads, 1);
  const int keys = net.key_heads * size;
  const int values = net.value_heads * size;
  const auto joined = [&](absl::string_view name, int rows) {
    return net.order == HeadOrder::kGrouped
               ? reader.OptionalTensor(name, {width, rows})
               : WeightSource();
  };

  // Each key head has its query, its key, and its group's values and gates.
  if (const WeightSource in = joined("ssm_in.weight", 2 * (keys + values));
      !in.empty()) {
    const auto heads = [&](int first, int count) {
      return RunsOfRows(in, first * size, count * size, 2 * (1 + group) * size);
    };
    net.qkv = heads(0, 1);
    for (const WeightSource& part : {heads(1, 1), heads(2, group)}) {
      std::ranges::copy(part.row_ranges,
                        std::back_inserter(net.qkv.row_ranges));
    }
    net.gate = heads(2 + group, group);
  } else {
    net.qkv = reader.Tensor("attn_qkv.weight", {width, 2 * keys + values});
    net.gate = reader.Tensor("attn_gate.weight", {width, values});
  }

  if (const WeightSource both = joined("ssm_ba.weight", 2 * net.value_heads);
      !both.empty()) {
    net.beta = RunsOfRows(both, 0, group, 2 * group);
    net.alpha = RunsOfRows(both, group, group, 2 * group);
  } else {
    net.alpha = reader.Tensor("ssm_alpha.weight", {width, net.value_heads});
    net.beta = reader.Tensor("ssm_beta.weight", {width, net.value_heads});
  }
}

DeltaNetSpec ReadDeltaNet(SpecReader& reader, HeadOrder usual) {
  const int key_heads = reader.Size("ssm.group_count");
  const int heads = reader.Size("ssm.time_step_rank");
  const int size = reader.Size("ssm.state_size", {}, kMaxDeltaHeadSize);
  const int taps = reader.Size("ssm.conv_kernel", {}, kMaxConvTaps);
  reader.Require(heads % key_heads == 0,
                 "the delta net's value heads cannot share its key heads");
  if (size % kDeltaHeadMultiple != 0) {
    reader.Refuse(absl::StrCat("delta-net heads of size ", size));
  }
  const int values = heads * size;
  const int channels = 2 * key_heads * size + values;
  // Ollama's files state the order, and leave ".bias" off a name.
  const bool tiled = reader.Int("ssm.v_head_reordered",
                                usual == HeadOrder::kTiled ? 1 : 0) != 0;
  DeltaNetSpec net = {
      .key_heads = key_heads,
      .value_heads = heads,
      .head_size = size,
      .output = reader.Tensor("ssm_out.weight", {values, reader.width()}),
      .conv = reader.Tensor("ssm_conv1d.weight", {taps, channels}),
      .alpha_bias = reader.OptionalTensor("ssm_dt", {heads}),
      .decay_rate = reader.Tensor("ssm_a", {heads}),
      .norm = reader.Tensor("ssm_norm.weight", {size}),
      .order = tiled ? HeadOrder::kTiled : HeadOrder::kGrouped};
  if (net.alpha_bias.empty()) {
    net.alpha_bias = reader.Tensor("ssm_dt.bias", {heads});
  }
  ReadProjections(reader, net);
  return net;
}

BlockSpec ReadAllButFeedForward(SpecReader& reader, HeadOrder usual) {
  BlockSpec block = {
      .mixer_norm = reader.Tensor("attn_norm.weight", {reader.width()}),
      .feed_forward_norm =
          reader.Tensor("post_attention_norm.weight", {reader.width()})};
  if (IsRecurrent(reader)) {
    block.mixer = ReadDeltaNet(reader, usual);
  } else {
    block.mixer = reader.NormedAttention(/*gated=*/true);
  }
  return block;
}

BlockSpec ReadMoeBlock(SpecReader& reader, HeadOrder usual) {
  BlockSpec block = ReadAllButFeedForward(reader, usual);
  MoeSpec moe = reader.Experts();
  moe.shared = reader.SwiGlu("_shexp");
  moe.shared_gate =
      reader.Tensor("ffn_gate_inp_shexp.weight", {reader.width()});
  block.feed_forward = std::move(moe);
  return block;
}

}  // namespace

BlockSpec ReadQwen3NextBlock(SpecReader& reader) {
  return ReadMoeBlock(reader, HeadOrder::kGrouped);
}

BlockSpec ReadQwen35Block(SpecReader& reader) {
  BlockSpec block = ReadAllButFeedForward(reader, HeadOrder::kTiled);
  block.feed_forward = reader.SwiGlu("");
  return block;
}

BlockSpec ReadQwen35MoeBlock(SpecReader& reader) {
  return ReadMoeBlock(reader, HeadOrder::kTiled);
}

}  // namespace motley

#include "model/architectures/model_spec.h"

#include <cmath>
#include <functional>

#include "model/architectures/footprint.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace motley {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(ModelSpecTest, PartsQueriesFromGatesAndSharesOutTheAxes) {
  GgufWriter writer = TinyModel();
  writer.SetFloat("qwen35moe.rope.freq_base", 64);
  writer.SetFloat("qwen35moe.rope.scaling.factor", 4);
  ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
  ASSERT_OK_AND_ASSIGN(const ModelSpec model, ReadModelSpec(file));

  const auto& attention = std::get<AttentionSpec>(model.blocks[1].mixer);
  EXPECT_EQ(attention.query.row_ranges[1], (Range{48, 72}));
  EXPECT_EQ(attention.gate.row_ranges[1], (Range{72, 96}));
  EXPECT_EQ(model.head.data, model.embedding.data);
  std::vector<int> axes;
  for (const RotaryPair& pair : model.rotary) {
    EXPECT_FLOAT_EQ(pair.frequency, std::ldexp(0.25F, -std::ssize(axes)));
    axes.push_back(pair.axis);
  }
  EXPECT_THAT(axes, ElementsAre(0, 1, 2, 0, 1, 0));
}

TEST(ModelSpecTest, KnowsEachWayOfWritingLinearScaling) {
  const struct {
    const char* key;
    float factor;
    const char* type;
    float want;
  } cases[] = {{"rope.scale_linear", 4, "linear", 0.25F},
               {"rope.scaling.factor", 0, "linear", 1},
               {"rope.scaling.factor", 4, "none", 1}};
  GgufWriter good = TinyModel();
  good.AddWeights("v.patch_embed", TensorType::kF32, {1}, {{1}});
  for (const auto& c : cases) {
    GgufWriter writer = good;
    writer.SetFloat(absl::StrCat("qwen35moe.", c.key), c.factor);
    writer.SetString("qwen35moe.rope.scaling.type", c.type);
    ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
    EXPECT_EQ(ReadModelSpec(file).value().rotary[0].frequency, c.want);
  }
}

TEST(ModelSpecTest, YarnSlowsOnlyThePairsThatTurnSeldom) {
  GgufWriter writer = TinyModel();
  writer.SetFloat("qwen35moe.rope.scaling.attn_factor", 2);
  ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
  // Pair j turns 163 / 2^j times: pair 1 over 60 times, pair 5 under 6 times.
  const RotaryOptions options = {.scaling = "yarn",
                                 .factor = 4,
                                 .base = 64,
                                 .original_context = 1024,
                                 .fast_turns = 60,
                                 .slow_turns = 6};
  ASSERT_OK_AND_ASSIGN(const ModelSpec model, ReadModelSpec(file, options));
  const float kept[] = {1, 1, 0.8125F, 0.625F, 0.4375F, 0.25F};
  ASSERT_EQ(model.rotary.size(), std::size(kept));
  for (int j = 0; j < std::ssize(kept); ++j) {
    EXPECT_FLOAT_EQ(model.rotary[j].frequency, std::ldexp(kept[j], -j));
    EXPECT_NEAR(model.rotary[j].length, 2 * 1.13863, 1e-4);
  }
  EXPECT_EQ(model.trained_context, 4096);
}

TEST(ModelSpecTest, LeavesTheDraftingBlockOutOfTheTrunk) {
  GgufWriter writer = TinyModel();
  writer.SetUint32("qwen35moe.nextn_predict_layers", 1);
  ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
  EXPECT_EQ(ReadModelSpec(file).value().layers(), kTinyLayers - 1);
}

TEST(ModelSpecTest, NamesTheFileAndWhatIsWrongWithIt) {
  const auto set = [](const char* key, uint32_t value) {
    return [=](GgufWriter& w) {
      w.SetUint32(absl::StrCat("qwen35moe.", key), value);
    };
  };
  const struct {
    std::function<void(GgufWriter&)> damage;
    const char* want;
  } cases[] = {
      {[](auto& w) { w.SetString("general.architecture", "mamba"); },
       "unsupported architecture \"mamba\""},
      {[](auto& w) { w.SetString("qwen35moe.rope.scaling.type", "longrope"); },
       "RoPE scaling of the type longrope"},
      {[](auto& w) {
         w.SetString("qwen35moe.rope.scaling.type", "yarn");
         w.SetFloat("qwen35moe.rope.scaling.yarn_log_multiplier", 0.1F);
       },
       "yarn_log_multiplier"},
      {[](auto& w) {
         w.SetInt32s("qwen35moe.attention.head_count_kv", {0, 2, 0});
       },
       "head_count_kv is too short"},
      {[](auto& w) {
         w.AddWeights("blk.1.attn_output.bias", TensorType::kF32, {1}, {{1}});
       },
       "the tensor blk.1.attn_output.bias"},
      {[](auto& w) {
         w.SetInt32s("qwen35moe.attention.recurrent_layers", {1});
       },
       "recurrent_layers is too short"},
      {[](auto& w) {
         w.AddWeights("output.bias", TensorType::kF32, {1}, {{1}});
       },
       "the tensor output.bias"},
      {set("rope.scaling.attn_factor", 0), "attn_factor is 0"},
      {set("block_count", 3), "the tensor blk.3."},
      {set("attention.head_count", 0), "head_count is 0"},
      {set("attention.head_count_kv", 3), "cannot share 3 key heads"},
      {set("expert_used_count", 6), "expert_used_count is 6"},
      {set("rope.dimension_count", 26), "dimension_count is 26"},
      {set("block_count", 5), "blk.4.attn_norm.weight is missing"},
      {set("nextn_predict_layers", 4), "leaves no layer"},
      {set("expert_count", 4), "[256, 5] where [256, 4] belongs"},
  };
  const GgufWriter good = TinyModel();
  for (const auto& c : cases) {
    GgufWriter writer = good;
    c.damage(writer);
    ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
    EXPECT_THAT(MessageOf(ReadModelSpec(file)),
                AllOf(HasSubstr(file.path()), HasSubstr(c.want)));
  }
}

TEST(FootprintTest, CountsEachTensorOnceAndTheCacheByHand) {
  ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(TinyModel()));
  ASSERT_OK_AND_ASSIGN(const ModelSpec model, ReadModelSpec(file));
  int64_t file_bytes = 0;  // The embedding is in it once, as the head.
  for (const GgufTensor& t : file.tensors()) file_bytes += std::ssize(t.data);
  const Footprint front = FootprintOf(model, {0, 1});
  const Footprint back = FootprintOf(model, {1, kTinyLayers});
  EXPECT_EQ(front.weight_bytes + back.weight_bytes, file_bytes);
  EXPECT_EQ(front.page_bytes, 0);
  EXPECT_EQ(front.state_bytes, 4 * (3 * 128 + 4 * 16 * 16));
  // Two layers, keys and values, two heads padded to 32, 32 tokens, in f16.
  EXPECT_EQ(back.page_bytes, 2 * 2 * 2 * 32 * 32 * 2);
}

}  // namespace
}  // namespace motley

// tests/e2e/test_encoder.py checks the encoder's equations against NumPy.

#include "worker/vision/encoder.h"

#include <cuda_runtime.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/random_floats.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley {
namespace {

// Heads are as long as the real ones, and patches small.
constexpr int64_t kWidth = 72;
constexpr int kPatchSide = 2;
constexpr int kCellPixels = 2 * kPatchSide;
constexpr int kOutputWidth = 40;
constexpr int kMaxTokens = 135;  // A chunk and a little.

GgufWriter TinyEncoder() {
  GgufWriter writer;
  writer.SetString("general.architecture", "clip");
  writer.SetString("clip.projector_type", "qwen3vl_merger");
  writer.SetUint32("clip.vision.block_count", 2);
  writer.SetUint32("clip.vision.embedding_length", kWidth);
  writer.SetUint32("clip.vision.attention.head_count", 1);
  writer.SetUint32("clip.vision.patch_size", kPatchSide);

  using enum TensorType;
  uint32_t seed = 0;
  const auto add = [&](const std::string& name, TensorType type,
                       const std::vector<int64_t>& shape, float spread) {
    int64_t count = 1;
    for (const int64_t length : shape) count *= length;
    writer.AddWeights(name, type, shape, RandomFloats(count, ++seed, spread));
  };
  const auto norm = [&](const std::string& name) {
    add(name + ".weight", kF32, {kWidth}, 1);
    add(name + ".bias", kF32, {kWidth}, 0.2F);
  };
  const auto linear = [&](const std::string& name, TensorType type,
                          int64_t inputs, int64_t outputs) {
    add(name + ".weight", type, {inputs, outputs},
        2 / std::sqrt(static_cast<float>(inputs)));
    add(name + ".bias", kF32, {outputs}, 0.2F);
  };
  for (const char* name : {"v.patch_embd.weight", "v.patch_embd.weight.1"}) {
    add(name, kF16, {kPatchSide, kPatchSide, 3, kWidth}, 0.4F);
  }
  add("v.patch_embd.bias", kF32, {kWidth}, 0.2F);
  add("v.position_embd.weight", kF32, {kWidth, 25}, 1);
  for (const std::string at : {"v.blk.0.", "v.blk.1."}) {
    norm(at + "ln1");
    linear(at + "attn_qkv", kF16, kWidth, 3 * kWidth);
    linear(at + "attn_out", kBF16, kWidth, kWidth);
    norm(at + "ln2");
    linear(at + "ffn_up", kF32, kWidth, 50);
    linear(at + "ffn_down", kF16, 50, kWidth);
  }
  norm("v.post_ln");
  linear("mm.0", kF16, 4 * kWidth, 64);
  linear("mm.2", kQ8_0, 64, kOutputWidth);
  return writer;
}

Image RandomImage(int rows, int cols) {
  Image image = {cols * kCellPixels, rows * kCellPixels};
  image.rgb.resize(int64_t{3} * image.width * image.height);
  std::mt19937 random(rows);
  for (uint8_t& byte : image.rgb) byte = static_cast<uint8_t>(random());
  return image;
}

std::vector<float> Encode(Encoder& encoder, const Image& image) {
  EXPECT_OK(encoder.Begin(image));
  std::vector<float> all;
  while (!encoder.done()) {
    const absl::Span<const float> more = encoder.Advance().value();
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

double RelativeError(const std::vector<float>& got,
                     const std::vector<float>& want) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    error += std::pow(got.at(i) - want[i], 2);
    size += std::pow(want[i], 2);
  }
  return std::sqrt(error / size);
}

size_t FreeOnCard() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  EXPECT_EQ(cudaMemGetInfo(&free_bytes, &total_bytes), cudaSuccess);
  return free_bytes;
}

class EncoderTest : public testing::Test {
 protected:
  std::unique_ptr<Encoder> Load(Backend& backend) const {
    return Encoder::Load(backend, spec_, kMaxTokens).value();
  }

  const GgufFile file_ = WriteAndOpen(TinyEncoder()).value();
  const EncoderSpec spec_ = ReadEncoderSpec(file_).value();
};

TEST_F(EncoderTest, EveryBackendAgreesWithTheReference) {
  const auto reference = MakeCpuBackend("reference", 1).value();
  const std::unique_ptr<Encoder> oracle = Load(*reference);
  // The last two have so few rows that a card takes its kernels for decoding.
  const Image images[] = {RandomImage(9, 15), RandomImage(1, 2),
                          RandomImage(1, 1)};
  std::vector<std::vector<float>> wanted;
  for (const Image& image : images) wanted.push_back(Encode(*oracle, image));
  ASSERT_EQ(wanted[0].size(), kMaxTokens * kOutputWidth);

  const auto check = [&](const std::unique_ptr<Backend>& backend) {
    const std::unique_ptr<Encoder> encoder = Load(*backend);
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_LT(RelativeError(Encode(*encoder, images[i]), wanted[i]), 0.015)
          << backend->name() << ", image " << i;
    }
  };
  check(MakeCpuBackend("auto", 2).value());
  check(MakeCpuBackend("portable", 1).value());
  for (const char* card : {"p100", "v100"}) {
    virtual_gpu::Install(card);
    check(MakeCudaBackend({}).value());
  }
}

TEST_F(EncoderTest, AnAbandonedImageLeavesNoTrace) {
  const auto backend = MakeCpuBackend("auto", 1).value();
  const std::unique_ptr<Encoder> encoder = Load(*backend);
  const std::vector<float> want = Encode(*encoder, RandomImage(3, 1));
  ASSERT_OK(encoder->Begin(RandomImage(15, 9)));
  for (int piece = 0; piece < 7; ++piece) ASSERT_OK(encoder->Advance());
  EXPECT_EQ(Encode(*encoder, RandomImage(3, 1)), want);
}

TEST_F(EncoderTest, RefusesWhatHasNotBeenFitted) {
  const auto backend = MakeCpuBackend("auto", 1).value();
  const std::unique_ptr<Encoder> encoder = Load(*backend);
  Image cut = RandomImage(2, 2);
  cut.rgb.pop_back();
  for (const Image& image : {Image(), cut, RandomImage(8, 17),
                             Image{2, 4, std::vector<uint8_t>(24)}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(encoder->Begin(image)));
  }
  EXPECT_TRUE(absl::IsFailedPrecondition(encoder->Advance().status()));
}

TEST_F(EncoderTest, AllocatesExactlyItsBudget) {
  virtual_gpu::Install("p104");
  for (const int max_tokens : {1, 7, 4096}) {
    SCOPED_TRACE(max_tokens);
    const EncoderNeeds needs = NeedsOf(spec_, max_tokens);
    ASSERT_OK_AND_ASSIGN(
        const std::unique_ptr<Backend> backend,
        MakeCudaBackend({.arena_bytes = needs.card_weight_bytes +
                                        needs.card_scratch_bytes}));
    const size_t beside_arena = FreeOnCard();
    ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Encoder> encoder,
                         Encoder::Load(*backend, spec_, max_tokens));
    Encode(*encoder, RandomImage(1, std::min(max_tokens, 7)));
    EXPECT_EQ(FreeOnCard(), beside_arena);
    ASSERT_OK(backend->Allocate(1));
    EXPECT_LT(FreeOnCard(), beside_arena);
  }
}

TEST(EncoderSpecTest, AFileWithOtherSizesIsRefusedOrRuns) {
  const char* const keys[] = {"block_count",        "embedding_length",
                              "patch_size",         "attention.head_count",
                              "spatial_merge_size", "image_std",
                              "is_deepstack_layers"};
  const uint32_t values[] = {0, 1, 2, 3, 5, 6, 18, 72, 16384, UINT32_MAX};
  std::mt19937 random(1);
  int ran = 0;
  for (int round = 0; round < 100; ++round) {
    GgufWriter writer = TinyEncoder();
    for (int change = round % 2; change < 2; ++change) {
      writer.SetUint32(
          absl::StrCat("clip.vision.", keys[random() % std::size(keys)]),
          values[random() % std::size(values)]);
    }
    ASSERT_OK_AND_ASSIGN(const GgufFile file, WriteAndOpen(writer));
    const absl::StatusOr<EncoderSpec> spec = ReadEncoderSpec(file);
    if (!spec.ok()) {
      EXPECT_THAT(MessageOf(spec), testing::StartsWith(file.path()));
      continue;
    }
    const auto backend = MakeCpuBackend("auto", 1).value();
    ASSERT_OK_AND_ASSIGN(const auto encoder, Encoder::Load(*backend, *spec, 6));
    EXPECT_EQ(Encode(*encoder, RandomImage(2, 3)).size(), 6 * kOutputWidth);
    ++ran;
  }
  EXPECT_GT(ran, 0);
}

}  // namespace
}  // namespace motley

// What an image encoder is: a transformer over an image's patches, of which
// each attends to all, and a merger that makes one token of each square cell of
// patches. As in model_spec.h, weights point into their file.

#ifndef MOTLEY_MODEL_ARCHITECTURES_ENCODER_SPEC_H_
#define MOTLEY_MODEL_ARCHITECTURES_ENCODER_SPEC_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "model/architectures/model_spec.h"

namespace motley {

// A matrix or a norm's factors, and what is added afterwards.
struct AffineSpec {
  WeightSource weight, bias;
};

// down(gelu(up(norm(x))))
struct PerceptronSpec {
  AffineSpec norm, up, down;
};

struct EncoderBlockSpec {
  AffineSpec attention_norm, query, key, value, output;
  PerceptronSpec feed_forward;
};

struct EncoderSpec {
  static constexpr int kColours = 3;

  int width() const { return positions.cols; }
  int output_width() const { return merger.down.weight.rows(); }
  int patch_values() const { return kColours * patch_side * patch_side; }
  int cell_patches() const { return cell_side * cell_side; }
  int cell_pixels() const { return cell_side * patch_side; }

  int patch_side = 0;  // In pixels.
  int cell_side = 0;   // In patches.
  int head_size = 0;
  float norm_epsilon = 0;
  // A colour from 0 to 1 enters as (colour - mean) / deviation.
  std::array<float, kColours> mean = {};
  std::array<float, kColours> deviation = {};

  // For two frames of a video, and a still image is both. Each has a row of
  // patch_side^2 weights for each output and colour.
  std::array<WeightSource, 2> frames;
  WeightSource patch_bias;
  // What is added at each place of a square grid, row by row.
  WeightSource positions;
  int grid_side = 0;

  std::vector<EncoderBlockSpec> blocks;
  PerceptronSpec merger;  // It norms single patches, and then joins a cell's.
};

// Whether a model's own file also has an encoder, as Ollama's do.
bool HoldsEncoder(const GgufFile& file);

// Reads an mmproj file, or such a model's encoder. Errors name the file.
absl::StatusOr<EncoderSpec> ReadEncoderSpec(const GgufFile& file);

// What is allocated for images of up to `max_tokens`. Only the residual stream
// and one layer's keys and values grow with that; all else is for one chunk.
struct EncoderRoom {
  int patches = 0;
  int chunk_patches = 0;  // Whole cells.
  KvCache cache;          // Its pages are for the caller to allocate.
  int pages = 0;
  int64_t scratch_floats = 0;
  WorkBounds bounds;
};

EncoderRoom RoomOf(const EncoderSpec& encoder, int max_tokens);

// That and the weights, in bytes. The path and `min_tokens` are left unset.
EncoderNeeds NeedsOf(const EncoderSpec& encoder, int max_tokens);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_ENCODER_SPEC_H_

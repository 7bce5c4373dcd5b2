// The encoder's memory. worker/vision/encoder.cc takes what is counted here.

#include <algorithm>

#include "kernels/card_memory.h"
#include "kernels/scratch.h"
#include "model/architectures/encoder_spec.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

// Enough rows for products to be bound by arithmetic.
constexpr int kChunkPatches = 512;

template <typename Visitor>
void ForEachAffine(const EncoderSpec& encoder, Visitor visit) {
  const auto visit_all = [&](const auto&... each) { (visit(each), ...); };
  for (const EncoderBlockSpec& block : encoder.blocks) {
    const auto& [norm, up, down] = block.feed_forward;
    visit_all(block.attention_norm, block.query, block.key, block.value,
              block.output, norm, up, down);
  }
  visit_all(encoder.merger.norm, encoder.merger.up, encoder.merger.down);
}

}  // namespace

EncoderRoom RoomOf(const EncoderSpec& encoder, int max_tokens) {
  const int64_t width = encoder.width();
  const int cells =
      std::min(max_tokens, kChunkPatches / encoder.cell_patches());
  const int rows = cells * encoder.cell_patches();
  const int patches = max_tokens * encoder.cell_patches();

  // Floats for each row, in the half layer that takes the most.
  int64_t floats =
      std::max<int64_t>(encoder.patch_values(), 3 * width + encoder.head_size);
  for (const EncoderBlockSpec& block : encoder.blocks) {
    floats = std::max(floats, width + block.feed_forward.up.weight.rows());
  }
  const int64_t merger_floats =
      rows * width + int64_t{cells} * (encoder.merger.up.weight.rows() +
                                       encoder.output_width());

  WorkBounds bounds = {.rows = rows,
                       .sequences = 1,
                       .input_values_per_row = encoder.patch_values(),
                       .matrix_weights = width * encoder.patch_values(),
                       .width = encoder.width()};
  ForEachAffine(encoder, [&](const AffineSpec& affine) {
    const int64_t cols = affine.weight.cols;
    bounds.input_values_per_row = std::max(bounds.input_values_per_row, cols);
    bounds.matrix_weights =
        std::max(bounds.matrix_weights, cols * affine.weight.rows());
  });
  return {.patches = patches,
          .chunk_patches = rows,
          .cache = {.heads = encoder.width() / encoder.head_size,
                    .head_size = encoder.head_size},
          .pages = DivideRoundingUp(patches, kPageTokens),
          .scratch_floats =
              std::max(floats * rows, merger_floats) + Scratch::kSlackFloats,
          .bounds = bounds};
}

EncoderNeeds NeedsOf(const EncoderSpec& encoder, int max_tokens) {
  EncoderNeeds needs = {.max_tokens = max_tokens};
  const auto add_matrix = [&](TensorType type, int rows, int cols) {
    needs.weight_bytes += PackedBytesOf(type, cols) * rows;
    needs.card_weight_bytes +=
        CardBlockBytes(CardMatrixBytes(type, rows, cols));
  };
  const auto add_vector = [&](const WeightSource& source) {
    needs.weight_bytes += kFloatBytes * source.cols;
    needs.card_weight_bytes += CardBlockBytes(kFloatBytes * source.cols);
  };
  add_matrix(TensorType::kF32, encoder.width(), encoder.patch_values());
  add_vector(encoder.patch_bias);
  ForEachAffine(encoder, [&](const AffineSpec& affine) {
    const WeightSource& weight = affine.weight;
    if (weight.rows() == 1) {
      add_vector(weight);  // A norm's.
    } else {
      add_matrix(weight.type, weight.rows(), weight.cols);
    }
    add_vector(affine.bias);
  });

  const EncoderRoom room = RoomOf(encoder, max_tokens);
  needs.card_scratch_bytes = CardWorkspaceBytes(room.bounds);
  for (const int64_t bytes :
       {kFloatBytes * room.patches * encoder.width(),
        kFloatBytes * room.scratch_floats, room.pages * room.cache.page_bytes(),
        room.pages * int64_t{sizeof(int32_t)}, int64_t{sizeof(SequenceRows)},
        room.patches * int64_t{sizeof(Position)},
        encoder.head_size / 2 * int64_t{sizeof(RotaryPair)}}) {
    needs.scratch_bytes += bytes;
    needs.card_scratch_bytes += CardBlockBytes(bytes);
  }

  // The pixels as they arrive and as they are kept, the table of positions, and
  // a chunk's input and output.
  const int64_t chunk_cells = room.chunk_patches / encoder.cell_patches();
  needs.staging_bytes =
      int64_t{2} * room.patches * encoder.patch_values() +
      kFloatBytes * (int64_t{encoder.positions.rows()} * encoder.width() +
                     int64_t{room.chunk_patches} *
                         (encoder.patch_values() + encoder.width()) +
                     2 * chunk_cells * encoder.output_width());
  return needs;
}

}  // namespace motley

#include "worker/vision/patches.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace motley {
namespace {

constexpr int kColours = EncoderSpec::kColours;

// Two neighbouring lines of the grid, and how far a place is towards the
// second.
struct Between {
  int first = 0;
  int second = 0;
  float share = 0;
};

Between OnGrid(int index, int count, int grid_side) {
  const int last = grid_side - 1;
  const int spaces = std::max(count - 1, 1);
  const int first = index * last / spaces;
  return {
      first, std::min(first + 1, last),
      static_cast<float>(index * last % spaces) / static_cast<float>(spaces)};
}

}  // namespace

PatchCutter::PatchCutter(const EncoderSpec& encoder, int chunk_patches)
    : patch_side_(encoder.patch_side),
      cell_side_(encoder.cell_side),
      grid_side_(encoder.grid_side),
      width_(encoder.width()),
      table_(int64_t{encoder.positions.rows()} * width_),
      positions_(chunk_patches),
      pixels_(int64_t{chunk_patches} * encoder.patch_values()),
      vectors_(int64_t{chunk_patches} * width_) {
  Dequantize(encoder.positions.type, encoder.positions.data, table_);
  for (int colour = 0; colour < kColours; ++colour) {
    for (int byte = 0; float& level : levels_[colour]) {
      level = (static_cast<float>(byte++) / 255 - encoder.mean[colour]) /
              encoder.deviation[colour];
    }
  }
}

void PatchCutter::SetImage(Image image) {
  image_ = std::move(image);
  rows_ = image_.height / patch_side_;
  cols_ = image_.width / patch_side_;
}

PatchCutter::Place PatchCutter::PlaceOf(int patch) const {
  const int cell = patch / (cell_side_ * cell_side_);
  const int within = patch % (cell_side_ * cell_side_);
  const int cells_across = cols_ / cell_side_;
  return {cell / cells_across * cell_side_ + within / cell_side_,
          cell % cells_across * cell_side_ + within % cell_side_};
}

absl::Span<const Position> PatchCutter::Positions(Range patches) {
  for (int i = 0; i < patches.size(); ++i) {
    const auto [row, col] = PlaceOf(patches.begin + i);
    positions_[i] = {{row, col, 0}};
  }
  return absl::MakeSpan(positions_).first(patches.size());
}

absl::Span<const float> PatchCutter::Pixels(Range patches) {
  float* out = pixels_.data();
  for (int patch = patches.begin; patch < patches.end; ++patch) {
    const auto [row, col] = PlaceOf(patch);
    const int64_t corner = (int64_t{row} * image_.width + col) * patch_side_;
    for (int colour = 0; colour < kColours; ++colour) {
      for (int64_t y = 0; y < patch_side_; ++y) {
        const int64_t line = corner + y * image_.width;
        for (int x = 0; x < patch_side_; ++x) {
          *out++ = levels_[colour][image_.rgb[(line + x) * kColours + colour]];
        }
      }
    }
  }
  return absl::MakeSpan(pixels_.data(), out);
}

absl::Span<const float> PatchCutter::PositionVectors(Range patches) {
  const ConstMatrix table = {table_.data(), grid_side_ * grid_side_, width_};
  float* out = vectors_.data();
  for (int patch = patches.begin; patch < patches.end; ++patch) {
    const auto [row, col] = PlaceOf(patch);
    const Between down = OnGrid(row, rows_, grid_side_);
    const Between across = OnGrid(col, cols_, grid_side_);
    const auto on_line = [&](int line, int i) {
      const float left = table.row(line * grid_side_ + across.first)[i];
      const float right = table.row(line * grid_side_ + across.second)[i];
      return left + across.share * (right - left);
    };
    for (int i = 0; i < width_; ++i) {
      const float above = on_line(down.first, i);
      *out++ = above + down.share * (on_line(down.second, i) - above);
    }
  }
  return absl::MakeSpan(vectors_.data(), out);
}

}  // namespace motley

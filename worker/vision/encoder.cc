#include "worker/vision/encoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

// The first half of a head's pairs turn by the row, and the rest by the column.
std::vector<RotaryPair> RotaryPairs(int head_size) {
  constexpr double kBase = 10000;
  const int per_axis = head_size / 4;
  std::vector<RotaryPair> pairs;
  for (const int axis : {0, 1}) {
    for (int j = 0; j < per_axis; ++j) {
      pairs.push_back(
          {static_cast<float>(std::pow(kBase, -1.0 * j / per_axis)), axis});
    }
  }
  return pairs;
}

// Both frames see the same pixels, so the sum of their weights serves.
Weights LoadFrames(const EncoderSpec& spec, Loader& loader) {
  std::vector<float> sum(int64_t{spec.width()} * spec.patch_values());
  for (const WeightSource& frame : spec.frames) {
    std::vector<float> row(frame.cols);
    float* out = sum.data();
    for (const Range& rows : frame.row_ranges) {
      for (int r = rows.begin; r < rows.end; ++r) {
        Dequantize(frame.type, frame.data + r * frame.row_bytes(), row);
        for (const float weight : row) *out++ += weight;
      }
    }
  }
  return loader.LoadWeights(
      {.data = reinterpret_cast<const std::byte*>(sum.data()),
       .matrices = 1,
       .stored_rows = spec.width(),
       .cols = spec.patch_values(),
       .row_ranges = {{0, spec.width()}}});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Encoder>> Encoder::Load(Backend& backend,
                                                       const EncoderSpec& spec,
                                                       int max_tokens) {
  const EncoderRoom room = RoomOf(spec, max_tokens);
  RETURN_IF_ERROR(backend.ReserveWorkspace(room.bounds));
  const auto on_loaded = [](const WeightSource&) {};
  Loader loader(backend, on_loaded);
  std::unique_ptr<Encoder> encoder(new Encoder(backend, spec, room, loader));
  RETURN_IF_ERROR(loader.status());
  RETURN_IF_ERROR(backend.Finish());
  return encoder;
}

Encoder::Encoder(Backend& backend, const EncoderSpec& spec,
                 const EncoderRoom& room, Loader& loader)
    : backend_(backend),
      room_(room),
      cell_pixels_(spec.cell_pixels()),
      cell_patches_(spec.cell_patches()),
      norm_epsilon_(spec.norm_epsilon),
      cutter_(spec, room.chunk_patches),
      patches_{LoadFrames(spec, loader), loader.LoadVector(spec.patch_bias)},
      stream_{loader.Allocate<float>(int64_t{room.patches} * spec.width()),
              room.patches, spec.width()},
      cache_(room.cache),
      rotary_(loader.Upload(RotaryPairs(spec.head_size))),
      positions_(loader.Allocate<Position>(room.patches)),
      sequence_(loader.Allocate<SequenceRows>(1)),
      scratch_(loader.Allocate<float>(room.scratch_floats),
               room.scratch_floats),
      host_output_(int64_t{room.chunk_patches} / cell_patches_ *
                   spec.output_width()) {
  cache_.pages = loader.Allocate<std::byte>(room.pages * cache_.page_bytes());
  std::vector<int32_t> pages(room.pages);
  std::iota(pages.begin(), pages.end(), 0);
  page_table_ = loader.Upload(pages);

  const auto norm = [&](const AffineSpec& s) {
    return Norm{loader.LoadVector(s.weight), loader.LoadVector(s.bias)};
  };
  const auto linear = [&](const AffineSpec& s) {
    return Linear{loader.LoadWeights(s.weight), loader.LoadVector(s.bias)};
  };
  const auto perceptron = [&](const PerceptronSpec& s) {
    return Perceptron{norm(s.norm), linear(s.up), linear(s.down)};
  };
  for (const EncoderBlockSpec& b : spec.blocks) {
    blocks_.push_back({norm(b.attention_norm), linear(b.query), linear(b.key),
                       linear(b.value), linear(b.output),
                       perceptron(b.feed_forward)});
  }
  merger_ = perceptron(spec.merger);
  pass_ = passes();
}

absl::Status Encoder::Begin(Image image) {
  const int64_t pixels = int64_t{image.width} * image.height;
  const int64_t max_tokens = room_.patches / cell_patches_;
  if (std::min(image.width, image.height) <= 0 ||
      image.width % cell_pixels_ != 0 || image.height % cell_pixels_ != 0 ||
      pixels > max_tokens * cell_pixels_ * cell_pixels_ ||
      std::ssize(image.rgb) != pixels * EncoderSpec::kColours) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "An image of %dx%d pixels does not fit the encoder, which takes up to "
        "%d squares of %d.",
        image.width, image.height, max_tokens, cell_pixels_));
  }
  cutter_.SetImage(std::move(image));
  pass_ = 0;
  chunk_ = {};
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<const float>> Encoder::Advance() {
  if (done()) return absl::FailedPreconditionError("no image has been begun");
  const int patches = cutter_.patches();
  const int first = chunk_.end % patches;
  chunk_ = {first, std::min(first + room_.chunk_patches, patches)};
  const SequenceRows rows = {.rows = {0, chunk_.size()}, .first_index = first};
  backend_.Upload(&rows, sizeof(rows), sequence_);

  const Scratch scratch(scratch_);
  absl::Span<const float> output;
  if (pass_ == 0) {
    Embed(scratch);
  } else if (pass_ == passes() - 1) {
    output = Merge(scratch);
  } else {
    const Block& block = blocks_[(pass_ - 1) / kPassesPerBlock];
    const int part = (pass_ - 1) % kPassesPerBlock;
    if (part == 0) {
      StoreKeys(block, scratch);
    } else if (part == 1) {
      Attend(block, scratch);
    } else {
      AddPerceptron(block.feed_forward, stream_.Rows(chunk_), scratch);
    }
  }
  RETURN_IF_ERROR(backend_.Finish());
  if (chunk_.end == patches) ++pass_;
  return output;
}

void Encoder::Embed(Scratch scratch) {
  const auto upload = [&](const auto& host, void* device) {
    backend_.Upload(host.data(), SizeInBytes(host), device);
  };
  const Matrix stream = stream_.Rows(chunk_);
  const Matrix pixels = scratch.TakeMatrix(stream.rows, patches_.weights.cols);
  upload(cutter_.Positions(chunk_), positions_ + chunk_.begin);
  upload(cutter_.Pixels(chunk_), pixels.data);
  upload(cutter_.PositionVectors(chunk_), stream.data);
  AddProjection(patches_, pixels, stream);
}

void Encoder::StoreKeys(const Block& block, Scratch scratch) const {
  const ConstMatrix normed = Normed(block.attention_norm, scratch);
  const Matrix keys = Project(block.key, normed, scratch);
  const Matrix values = Project(block.value, normed, scratch);
  Rotate(keys, scratch);
  backend_.StoreKv(batch(), keys, values, cache_);
}

// Norming again is cheaper than room for all patches' queries.
void Encoder::Attend(const Block& block, Scratch scratch) const {
  const ConstMatrix normed = Normed(block.attention_norm, scratch);
  const Matrix queries = Project(block.query, normed, scratch);
  Rotate(queries, scratch);
  const Matrix mixed = scratch.TakeMatrix(queries.rows, queries.cols);
  backend_.Attend(batch(), queries, cache_, mixed);
  AddProjection(block.output, mixed, stream_.Rows(chunk_));
}

absl::Span<const float> Encoder::Merge(Scratch scratch) {
  const Matrix tokens = scratch.TakeMatrix(chunk_.size() / cell_patches_,
                                           merger_.down.weights.rows);
  backend_.Clear(tokens);
  AddPerceptron(merger_, tokens, scratch);
  const absl::Span<float> host(host_output_.data(), tokens.size());
  backend_.Download(tokens.data, SizeInBytes(host), host.data());
  return host;
}

// The merger's input is wider than a patch, which joins the patches of a cell.
void Encoder::AddPerceptron(const Perceptron& layer, Matrix out,
                            Scratch scratch) const {
  const ConstMatrix normed =
      Normed(layer.norm, scratch).WithCols(layer.up.weights.cols);
  const Matrix hidden = Project(layer.up, normed, scratch);
  backend_.Gate(Activation::kGeluShare, hidden, hidden);
  AddProjection(layer.down, hidden, out);
}

ConstMatrix Encoder::Normed(const Norm& norm, Scratch& scratch) const {
  const Matrix out = scratch.TakeMatrix(chunk_.size(), stream_.cols);
  backend_.LayerNorm(stream_.Rows(chunk_), norm.weight, norm.bias,
                     norm_epsilon_, out);
  return out;
}

Matrix Encoder::Project(const Linear& linear, ConstMatrix in,
                        Scratch& scratch) const {
  const Matrix out = scratch.TakeMatrix(in.rows, linear.weights.rows);
  backend_.MatMul(in, {{linear.weights, out}});
  backend_.AddBias(linear.bias, out);
  return out;
}

void Encoder::AddProjection(const Linear& linear, ConstMatrix in,
                            Matrix out) const {
  backend_.MatMul(in, {{linear.weights, out, /*accumulate=*/true}});
  backend_.AddBias(linear.bias, out);
}

void Encoder::Rotate(Matrix heads, Scratch scratch) const {
  const Matrix turns = scratch.TakeMatrix(heads.rows, cache_.head_size);
  backend_.ComputeTurns(positions_ + chunk_.begin, rotary_, turns);
  backend_.Rotate(turns, Pairing::kHalves, cache_.head_size, heads);
}

Batch Encoder::batch() const {
  return {sequence_, 1, page_table_, room_.pages,
          /*visible_tokens=*/cutter_.patches()};
}

}  // namespace motley

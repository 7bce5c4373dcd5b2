#include "worker/stage.h"

#include <algorithm>
#include <span>

#include "base/status.h"
#include "base/units.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

bool Within(int64_t value, int64_t lowest, int64_t highest) {
  return value >= lowest && value <= highest;
}

bool Fits(const StepSequence& s, const Capacity& capacity) {
  const int slot_pages =
      DivideRoundingUp(capacity.sequence_tokens, kPageTokens);
  return Within(s.slot, 0, capacity.slots - 1) &&
         Within(s.first_page, 0, slot_pages - std::ssize(s.pages)) &&
         std::ranges::all_of(
             s.pages,
             [&](int p) { return Within(p, 0, capacity.pages - 1); }) &&
         Within(s.restore_checkpoint, kNoCheckpoint,
                capacity.checkpoints - 1) &&
         Within(s.save_checkpoint, kNoCheckpoint, capacity.checkpoints - 1) &&
         Within(s.rows, 1, capacity.step_rows) &&
         Within(s.first_index, 0, capacity.sequence_tokens - s.rows) &&
         Within(s.output_rows, 0, 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stage>> Stage::Load(
    Backend& backend, const ModelSpec& model, const Setup& setup,
    absl::FunctionRef<void(const WeightSource&)> on_loaded) {
  RETURN_IF_ERROR(backend.ReserveWorkspace(
      FootprintOf(model, setup.layers).input_values_per_row *
      setup.capacity.step_rows));
  Loader loader(backend, on_loaded);
  std::unique_ptr<Stage> stage(new Stage(backend, model, setup, loader));
  RETURN_IF_ERROR(loader.status());
  RETURN_IF_ERROR(backend.Finish());
  return stage;
}

Stage::Stage(Backend& backend, const ModelSpec& model, const Setup& setup,
             Loader& loader)
    : backend_(backend),
      capacity_(setup.capacity),
      is_first_(setup.layers.begin == 0),
      embedding_(model.embedding),
      norm_epsilon_(model.norm_epsilon),
      rotary_pairs_(static_cast<int>(model.rotary.size())),
      cache_(capacity_, setup.checkpoints, loader),
      rotary_(loader.Upload(model.rotary)),
      positions_(loader.Allocate<Position>(capacity_.step_rows)) {
  const int64_t scratch_floats =
      FootprintOf(model, setup.layers).scratch_floats_per_row *
      capacity_.step_rows;
  scratch_ =
      absl::MakeSpan(loader.Allocate<float>(scratch_floats), scratch_floats);

  const auto load = [&](const auto& spec) {
    return LoadHalfLayer(spec, loader, cache_);
  };
  for (int layer = setup.layers.begin; layer < setup.layers.end; ++layer) {
    const BlockSpec& block = model.blocks[layer];
    layers_.push_back(
        {loader.LoadVector(block.mixer_norm), std::visit(load, block.mixer)});
    layers_.push_back({loader.LoadVector(block.feed_forward_norm),
                       std::visit(load, block.feed_forward)});
  }

  const int64_t stream_floats = int64_t{capacity_.step_rows} * model.width();
  const int64_t logit_floats = int64_t{capacity_.slots} * model.vocabulary();
  if (setup.layers.end == model.layers()) {
    head_norm_ = loader.LoadVector(model.head_norm);
    head_ = loader.LoadWeights(model.head);
    output_rows_ = loader.Allocate<int32_t>(capacity_.slots);
    logits_ = loader.Allocate<float>(logit_floats);
  }
  host_input_.resize(is_first_ ? stream_floats : 0);
  host_output_.resize(is_last() ? logit_floats : stream_floats);
}

absl::StatusOr<ConstMatrix> Stage::Run(const Step& step) {
  RETURN_IF_ERROR(Check(step));
  const int rows = static_cast<int>(step.rows.size());
  Scratch scratch(scratch_);
  const Matrix stream = scratch.TakeMatrix(rows, embedding_.cols);
  const absl::Span<const float> input =
      is_first_ ? Embed(step) : step.activations;
  backend_.Upload(input.data(), SizeInBytes(input), stream.data);

  const Matrix turns = scratch.TakeMatrix(rows, 2 * rotary_pairs_);
  UploadPositions(step);
  backend_.ComputeTurns(positions_, rotary_, turns);

  const Pass pass = {backend_, cache_.BeginStep(backend_, step), turns,
                     norm_epsilon_};
  for (const auto& [norm, layer] : layers_) {
    Scratch own = scratch;
    const Matrix normed = own.TakeMatrix(rows, stream.cols);
    backend_.RmsNorm(stream, norm, norm_epsilon_, normed);
    layer->Forward(pass, normed, stream, own);
  }
  cache_.EndStep(backend_, step);

  const ConstMatrix output =
      is_last() ? ComputeLogits(step, stream, scratch) : ConstMatrix(stream);
  backend_.Download(output.data, output.size() * int64_t{sizeof(float)},
                    host_output_.data());
  RETURN_IF_ERROR(backend_.Finish());
  return ConstMatrix{host_output_.data(), output.rows, output.cols};
}

absl::Status Stage::Check(const Step& step) const {
  int64_t rows = 0;
  bool fits = Within(std::ssize(step.sequences), 1, capacity_.slots);
  for (const StepSequence& s : step.sequences) {
    if (s.draft_rows != 0 || s.accepted_drafts != 0) {
      return absl::UnimplementedError("this stage cannot check drafts");
    }
    fits = fits && Fits(s, capacity_);
    rows += s.rows;
  }
  int64_t vectors = 0;
  for (const StepRow& row : step.rows) {
    fits = fits && Within(row.token, kEmbeddedRow, embedding_.stored_rows - 1);
    if (!is_first_ || row.token == kEmbeddedRow) ++vectors;
  }
  if (fits && rows == std::ssize(step.rows) && rows <= capacity_.step_rows &&
      std::ssize(step.activations) == vectors * embedding_.cols) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("step ", step.id, " does not fit the plan"));
}

absl::Span<const float> Stage::Embed(const Step& step) {
  const size_t width = embedding_.cols;
  const float* given = step.activations.data();
  float* out = host_input_.data();
  for (const StepRow& row : step.rows) {
    if (row.token == kEmbeddedRow) {
      std::copy_n(given, width, out);
      given += width;
    } else {
      Dequantize(embedding_.type, embedding_.row(0, row.token), {out, width});
    }
    out += width;
  }
  return {host_input_.data(), step.rows.size() * width};
}

void Stage::UploadPositions(const Step& step) {
  host_positions_.clear();
  for (const StepRow& row : step.rows) host_positions_.push_back(row.position);
  backend_.Upload(host_positions_.data(), SizeInBytes(host_positions_),
                  positions_);
}

ConstMatrix Stage::ComputeLogits(const Step& step, ConstMatrix stream,
                                 Scratch scratch) {
  host_output_rows_.clear();
  int end = 0;
  for (const StepSequence& s : step.sequences) {
    end += s.rows;
    for (int row = end - s.output_rows; row < end; ++row) {
      host_output_rows_.push_back(row);
    }
  }
  const int rows = static_cast<int>(host_output_rows_.size());
  const Matrix logits = {logits_, rows, head_.rows};
  if (rows == 0) return logits;

  const Matrix chosen = scratch.TakeMatrix(rows, stream.cols);
  backend_.Upload(host_output_rows_.data(), SizeInBytes(host_output_rows_),
                  output_rows_);
  backend_.GatherRows(stream, output_rows_, chosen);
  backend_.RmsNorm(chosen, head_norm_, norm_epsilon_, chosen);
  backend_.MatMul(chosen, {{head_, logits}});
  return logits;
}

}  // namespace motley

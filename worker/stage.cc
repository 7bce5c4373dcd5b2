#include "worker/stage.h"

#include <algorithm>
#include <span>

#include "base/status.h"
#include "base/units.h"
#include "model/architectures/footprint.h"
#include "worker/layers/layers.h"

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
  RETURN_IF_ERROR(backend.ReserveWorkspace(WorkBoundsOf(
      model, setup.layers, setup.capacity.step_rows, setup.capacity.slots)));
  backend.Pin(setup.checkpoints);
  if (setup.role.grouped) RETURN_IF_ERROR(backend.Join(*setup.group));
  for (PeerLink* link : {setup.peers.sums, setup.peers.input}) {
    if (link != nullptr) link->Attach(backend);
  }
  for (PeerLink* link : setup.peers.outputs) link->Attach(backend);
  Loader loader(backend, on_loaded);
  std::unique_ptr<Stage> stage(new Stage(backend, model, setup, loader));
  RETURN_IF_ERROR(loader.status());
  stage->loans_.FinishLoading();
  const int most_rows =
      std::min({kDecodeRows, setup.capacity.slots, setup.capacity.step_rows});
  for (int rows = 1; rows <= most_rows; ++rows) {
    std::unique_ptr<Recording> recording =
        backend.Record([&] { stage->Compute(stage->DecodeShape(rows)); });
    if (recording == nullptr) break;
    stage->decode_steps_.push_back(std::move(recording));
  }
  RETURN_IF_ERROR(backend.Finish());
  return stage;
}

Stage::Stage(Backend& backend, const ModelSpec& model, const Setup& setup,
             Loader& loader)
    : backend_(backend),
      capacity_(setup.capacity),
      role_(setup.role),
      peers_(setup.peers),
      is_first_(setup.layers.begin == 0),
      is_last_(setup.layers.end == model.layers()),
      embedding_(model.embedding),
      norm_epsilon_(model.norm_epsilon),
      rotary_pairs_(static_cast<int>(model.rotary.size())),
      cache_(capacity_, setup.checkpoints, loader),
      rotary_(loader.Upload(model.rotary)),
      positions_(loader.Allocate<Position>(capacity_.step_rows)),
      loans_(backend, setup.loans, model.experts(), loader) {
  const int64_t scratch_floats =
      ScratchFloats(FootprintOf(model, setup.layers), capacity_.step_rows);
  scratch_ =
      absl::MakeSpan(loader.Allocate<float>(scratch_floats), scratch_floats);

  for (int layer = 0; layer < setup.layers.size(); ++layer) {
    const BlockSpec& block = model.blocks[setup.layers.begin + layer];
    const auto [mixer, feed_forward] =
        LoadBlock(loans_.WithoutLoan(layer, block), loader, cache_);
    layers_.push_back({mixer, mixer});
    layers_.push_back(loans_.Complete(layer, block, feed_forward, loader));
  }

  const int64_t stream_floats = int64_t{capacity_.step_rows} * model.width();
  const int64_t slots = capacity_.slots;
  if (role_.grouped) own_sum_ = loader.Allocate<float>(stream_floats);
  if (is_last()) {
    head_norm_ = loader.LoadVector(model.head_norm);
    head_ = loader.LoadWeights(model.head);
    output_rows_ = loader.Allocate<int32_t>(slots);
    if (role_.leads)
      logits_ = loader.Allocate<float>(slots * model.vocabulary());
    if (role_.splits_head)
      own_logits_ = loader.Allocate<float>(slots * head_.rows);
  }
  host_input_.resize(is_first_ ? stream_floats : 0);
  host_output_.resize(role_.leads && !is_last() ? stream_floats : 0);
}

absl::StatusOr<Stage::Output> Stage::Run(const Step& step) {
  RETURN_IF_ERROR(Check(step));
  cache_.BeginStep(backend_, step);
  const Shape shape = UploadInputs(step);
  loans_.BeginStep(shape.rows);
  if (shape == DecodeShape(shape.rows) &&
      shape.rows <= std::ssize(decode_steps_)) {
    decode_steps_[shape.rows - 1]->Replay();
  } else {
    Compute(shape);
  }
  cache_.EndStep(backend_, step);

  Output output;
  if (role_.leads && is_last()) {
    backend_.Sample({logits_, shape.outputs, embedding_.stored_rows},
                    absl::MakeSpan(draws_));
    output.draws = draws_;
  } else if (role_.leads) {
    output.stream = PassOn({scratch_.data(), shape.rows, embedding_.cols});
  }
  loans_.EndStep(shape.rows);
  RETURN_IF_ERROR(backend_.Finish());
  loans_.Learn(shape.rows);
  return output;
}

absl::Span<const float> Stage::PassOn(ConstMatrix stream) {
  for (PeerLink* link : peers_.outputs) link->Send(stream);
  if (peers_.reach_all) return {};
  const absl::Span<float> host(host_output_.data(), stream.size());
  backend_.Download(stream.data, SizeInBytes(host), host.data());
  return host;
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
  if (peers_.input != nullptr) vectors = 0;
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

Stage::Shape Stage::UploadInputs(const Step& step) {
  const auto upload = [&](const auto& host, void* device) {
    backend_.Upload(host.data(), SizeInBytes(host), device);
  };
  upload(is_first_ ? Embed(step) : step.activations, scratch_.data());

  host_positions_.clear();
  for (const StepRow& row : step.rows) host_positions_.push_back(row.position);
  upload(host_positions_, positions_);

  host_output_rows_.clear();
  draws_.clear();
  int rows = 0;
  for (const StepSequence& s : step.sequences) {
    rows += s.rows;
    if (!is_last() || s.output_rows == 0) continue;
    host_output_rows_.push_back(rows - 1);
    draws_.push_back({&s.sampler, s.recent_tokens, s.first_index + s.rows});
  }
  upload(host_output_rows_, output_rows_);
  if (peers_.input != nullptr) {
    peers_.input->Receive({scratch_.data(), rows, embedding_.cols});
  }
  return {rows, static_cast<int>(step.sequences.size()),
          static_cast<int>(draws_.size())};
}

void Stage::Compute(Shape shape) const {
  Scratch scratch(scratch_);
  const Matrix stream = scratch.TakeMatrix(shape.rows, embedding_.cols);
  const Matrix turns = scratch.TakeMatrix(shape.rows, 2 * rotary_pairs_);
  backend_.ComputeTurns(positions_, rotary_, turns);
  const Pass pass = {cache_.batch(shape.sequences), turns, norm_epsilon_};
  const Matrix own_sum = {own_sum_, stream.rows, stream.cols};
  const auto form = loans_.Streams(shape.rows) ? &Loans::Forms::streamed
                                               : &Loans::Forms::usual;
  // A member that has nothing to do in this step need not follow the stream.
  const bool follows =
      role_.leads || head_.rows > 0 || peers_.sums != nullptr ||
      std::ranges::any_of(layers_, &std::optional<HalfLayer>::has_value, form);
  for (int half = 0; const Loans::Forms& forms : layers_) {
    const std::optional<HalfLayer>& layer = forms.*form;
    const bool shared = half++ < 2 * role_.shared_layers;
    if (layer) {
      RunHalfLayer(backend_, pass, *layer, stream, shared ? own_sum : stream,
                   scratch);
    }
    if (shared) AddUp(own_sum, layer.has_value(), follows ? stream : Matrix{});
  }
  if (shape.outputs > 0) ComputeLogits(stream, shape.outputs, scratch);
}

void Stage::AddUp(Matrix own, bool has_part, Matrix stream) const {
  if (peers_.sums != nullptr) return peers_.sums->AddUp(own, stream);
  backend_.Combine({has_part ? own : Matrix{}}, stream);
}

void Stage::ComputeLogits(ConstMatrix stream, int outputs,
                          Scratch scratch) const {
  const Matrix logits = {logits_, role_.leads ? outputs : 0,
                         embedding_.stored_rows};
  const Matrix own =
      role_.splits_head ? Matrix{own_logits_, outputs, head_.rows} : logits;
  if (head_.rows > 0) {
    const Matrix chosen = scratch.TakeMatrix(outputs, stream.cols);
    backend_.GatherRows(stream, output_rows_, chosen);
    backend_.RmsNorm(chosen, head_norm_, norm_epsilon_, chosen);
    backend_.MatMul(chosen, {{head_, own}});
  }
  if (!role_.splits_head) return;
  backend_.Clear(logits);
  backend_.Combine({own, role_.first_token, /*posted=*/!role_.leads}, logits);
}

}  // namespace motley

#include "worker/stage.h"

#include <algorithm>
#include <span>

#include "absl/time/clock.h"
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
  const bool samples = s.output_rows > 0 || s.draft_rows > 0;
  return Within(s.slot, 0, capacity.slots - 1) &&
         Within(s.first_page, 0, slot_pages - std::ssize(s.pages)) &&
         std::ranges::all_of(
             s.pages,
             [&](int p) { return Within(p, 0, capacity.pages - 1); }) &&
         Within(s.restore_checkpoint, kNoCheckpoint,
                capacity.checkpoints - 1) &&
         Within(s.save_checkpoint, kNoCheckpoint, capacity.checkpoints - 1) &&
         Within(s.rows, 1, capacity.step_rows) &&
         Within(s.accepted_drafts, 0, capacity.draft_rows) &&
         Within(s.draft_rows, 0, std::min(capacity.draft_rows, s.rows - 1)) &&
         Within(s.wanted_drafts, 0, samples ? capacity.draft_rows : 0) &&
         Within(s.first_index, 0,
                capacity.sequence_tokens - s.rows - s.wanted_drafts) &&
         Within(s.readout_rows, 0, samples ? 0 : s.rows) &&
         s.output_rows == (samples ? s.draft_rows + 1 : 0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stage>> Stage::Load(
    Backend& backend, const ModelSpec& model, const Setup& setup,
    absl::FunctionRef<void(const WeightSource&)> on_loaded) {
  RETURN_IF_ERROR(backend.ReserveWorkspace(
      WorkBoundsOf(model, setup.layers, setup.capacity.step_rows,
                   Head::MostRows(setup.capacity))));
  if (setup.role.grouped) RETURN_IF_ERROR(backend.Join(*setup.group));
  for (PeerLink* link : {setup.peers.sums, setup.peers.input}) {
    if (link != nullptr) link->Attach(backend);
  }
  for (PeerLink* link : setup.peers.outputs) link->Attach(backend);
  Loader loader(backend, on_loaded);
  std::unique_ptr<Stage> stage(new Stage(backend, model, setup, loader));
  RETURN_IF_ERROR(loader.status());
  RETURN_IF_ERROR(stage->cache_.FinishLoading(backend));
  stage->loans_.FinishLoading();
  stage->RecordShortSteps();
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
  if (role_.grouped) own_sum_ = loader.Allocate<float>(stream_floats);
  if (setup.layers.end == model.layers()) {
    head_.emplace(backend, model, capacity_, role_, loader);
    if (model.drafter) {
      drafter_.emplace(backend, model, *model.drafter, capacity_, rotary_,
                       *head_, cache_, loader);
    }
  }
  host_input_.resize(is_first_ ? stream_floats : 0);
  host_output_.resize(role_.leads && !is_last() ? stream_floats : 0);
}

// Those in which all sequences generate. Where more than half of the rows are
// their own, none has a draft.
void Stage::RecordShortSteps() {
  const int most_rows = std::min(kDecodeRows, capacity_.step_rows);
  for (int sequences = 1; sequences <= capacity_.slots; ++sequences) {
    const int drafts = 2 * sequences <= kDecodeRows ? capacity_.draft_rows : 0;
    const int end = std::min(most_rows, sequences * (1 + drafts));
    for (int rows = sequences; rows <= end; ++rows) {
      const Shape shape = {rows, sequences, is_last() ? rows : 0};
      auto recording = backend_.Record([&] { Compute(shape); });
      if (recording) recordings_.emplace_back(shape, std::move(recording));
    }
  }
}

absl::StatusOr<Stage::Output> Stage::Run(const Step& step) {
  RETURN_IF_ERROR(Check(step));
  RETURN_IF_ERROR(cache_.BeginStep(backend_, step));
  const Shape shape = UploadInputs(step);
  loans_.BeginStep(shape.rows);
  const auto recorded = std::ranges::find_if(
      recordings_, [&](const auto& entry) { return entry.first == shape; });
  if (recorded != recordings_.end()) {
    recorded->second->Replay();
  } else {
    Compute(shape);
  }

  Output output;
  const Matrix stream = {scratch_.data(), shape.rows, embedding_.cols};
  if (role_.leads && head_) {
    head_->Read(step, stream, output.results);
  } else if (role_.leads) {
    output.stream = PassOn(stream);
  } else if (head_ && role_.splits_head) {
    Drafter::Assist(*head_, step, Scratch(scratch_));
  }
  loans_.EndStep(shape.rows);
  RETURN_IF_ERROR(Conclude(step, output));
  loans_.Learn(shape.rows);
  return output;
}

// Checkpoints come last, since the drafter has a part in them.
absl::Status Stage::Conclude(const Step& step, Output& output) {
  if (!drafter_) cache_.EndStep(backend_, step);
  RETURN_IF_ERROR(backend_.Finish());
  if (role_.leads && head_)
    head_->Collect(step, absl::MakeSpan(output.results));
  if (!drafter_) return absl::OkStatus();

  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(
      drafter_->Draft(step, absl::MakeSpan(output.results), Scratch(scratch_)));
  output.drafting_time = absl::Now() - start;
  cache_.EndStep(backend_, step);
  return backend_.Finish();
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
    fits = fits && Fits(s, capacity_);
    rows += s.rows;
  }
  for (const PageCopy& copy : step.copies) {
    fits = fits && Within(copy.page, 0, capacity_.pages - 1) &&
           Within(copy.host_page, 0, capacity_.host_pages - 1);
  }
  int64_t vectors = 0;
  for (const StepRow& row : step.rows) {
    fits = fits && Within(row.token, kEmbeddedRow, embedding_.stored_rows - 1);
    if (!is_first_ || row.token == kEmbeddedRow) ++vectors;
  }
  if (peers_.input != nullptr) vectors = 0;
  fits = fits && Head::RowsOf(step) <= Head::MostRows(capacity_);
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

  if (head_) head_->BeginStep(step);
  if (drafter_) drafter_->BeginStep(step);
  const int rows = static_cast<int>(step.rows.size());
  if (peers_.input != nullptr) {
    peers_.input->Receive({scratch_.data(), rows, embedding_.cols});
  }
  return {rows, static_cast<int>(step.sequences.size()),
          is_last() ? Head::RowsOf(step) : 0};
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
      role_.leads || (head_ && head_->has_tokens()) || peers_.sums != nullptr ||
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
  if (drafter_) drafter_->Absorb(pass, stream, scratch);
  if (head_ && shape.outputs > 0)
    head_->Compute(stream, shape.outputs, scratch);
}

void Stage::AddUp(Matrix own, bool has_part, Matrix stream) const {
  if (peers_.sums != nullptr) return peers_.sums->AddUp(own, stream);
  backend_.Combine({has_part ? own : Matrix{}}, stream);
}

}  // namespace motley

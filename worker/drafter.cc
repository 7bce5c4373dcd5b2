#include "worker/drafter.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/status.h"
#include "base/units.h"
#include "model/architectures/footprint.h"
#include "worker/layers/layers.h"

namespace motley {
namespace {

// How many sequences want a draft in that round, counted from 0.
int RowsInRound(const Step& step, int round) {
  return static_cast<int>(std::ranges::count_if(
      step.sequences,
      [&](const StepSequence& s) { return s.wanted_drafts > round; }));
}

// The newest token of a result. After an error any will do.
int32_t LatestOf(const SequenceResult& result) {
  if (!result.drafts.empty()) return result.drafts.back();
  return result.tokens.empty() ? 0 : result.tokens.back().token;
}

}  // namespace

Drafter::Drafter(Backend& backend, const ModelSpec& model,
                 const DrafterSpec& spec, const Capacity& capacity,
                 const RotaryPair* rotary, const Head& head,
                 SequenceCache& cache, Loader& loader)
    : backend_(backend),
      head_(head),
      cache_(cache),
      capacity_(capacity),
      embedding_(model.embedding),
      norm_epsilon_(model.norm_epsilon),
      rotary_pairs_(static_cast<int>(model.rotary.size())),
      rotary_(rotary),
      embedding_norm_(loader.LoadVector(spec.embedding_norm)),
      hidden_norm_(loader.LoadVector(spec.hidden_norm)),
      head_norm_(loader.LoadVector(spec.head_norm)),
      projection_(loader.LoadWeights(spec.projection)),
      block_(LoadBlock(spec.block, loader, cache)),
      vectors_{.rows = DrafterVectors(capacity.slots, capacity.step_rows),
               .cols = model.width()},
      pairs_(loader.Allocate<int32_t>(int64_t{2} * capacity.step_rows)),
      kept_(loader.Allocate<int32_t>(capacity.slots)),
      positions_(loader.Allocate<Position>(capacity.slots)) {
  vectors_.data = loader.Allocate<float>(vectors_.size());
  cache.Include(vectors_, vectors_.cols);
}

// Only the first stage sees an image's embeddings. Here they count as zeros.
void Drafter::AddRow(int32_t token, int hidden_vector) {
  const size_t width = embedding_.cols;
  const size_t row = host_pairs_.size() / 2;
  host_embeddings_.resize((row + 1) * width);
  if (token != kEmbeddedRow) {
    Dequantize(embedding_.type, embedding_.row(0, token),
               {&host_embeddings_[row * width], width});
  }
  host_pairs_.push_back(token == kEmbeddedRow
                            ? zeros()
                            : first_embedding() + static_cast<int>(row));
  host_pairs_.push_back(hidden_vector);
}

void Drafter::UploadRows() {
  backend_.Upload(host_embeddings_.data(), SizeInBytes(host_embeddings_),
                  vectors_.row(first_embedding()));
  backend_.Upload(host_pairs_.data(), SizeInBytes(host_pairs_), pairs_);
}

// The block's input for the rows that were uploaded.
Matrix Drafter::Join(int rows, Scratch& scratch) const {
  const Matrix embeddings = Vectors(first_embedding(), rows);
  const Matrix pairs = scratch.TakeMatrix(rows, 2 * vectors_.cols);
  const Matrix joined = scratch.TakeMatrix(rows, vectors_.cols);
  backend_.RmsNorm(embeddings, embedding_norm_, norm_epsilon_, embeddings);
  backend_.GatherRows(vectors_, pairs_, pairs.WithCols(vectors_.cols));
  backend_.MatMul(pairs, {{projection_, joined}});
  return joined;
}

void Drafter::BeginStep(const Step& step) {
  host_pairs_.clear();
  for (int row = 0; const StepSequence& s : step.sequences) {
    int before = s.first_index == 0 ? zeros() : s.slot;
    for (const int end = row + s.rows; row < end; ++row) {
      AddRow(step.rows[row].token, before);
      before = first_hidden() + row;
    }
  }
  UploadRows();
}

void Drafter::Absorb(const Pass& pass, ConstMatrix stream,
                     Scratch scratch) const {
  const Matrix hidden = Vectors(first_hidden(), stream.rows);
  head_.Norm(stream, hidden);
  backend_.RmsNorm(hidden, hidden_norm_, norm_epsilon_, hidden);
  const Matrix joined = Join(stream.rows, scratch);
  const auto& [norm, body] = block_.front().value();
  backend_.RmsNorm(joined, norm, norm_epsilon_, joined);
  FillCache(backend_, pass, std::get<AttentionLayer>(body), joined, scratch);
}

// Each slot keeps the hidden vector of its last row that was right.
std::vector<Drafter::Thread> Drafter::KeepHidden(
    const Step& step, absl::Span<SequenceResult> results) {
  std::vector<Thread> threads;
  host_kept_.clear();
  SequenceResult* result = results.data();
  for (int end = 0; const StepSequence& s : step.sequences) {
    end += s.rows;
    const int row = end - s.draft_rows - 1 + result->accepted_drafts();
    host_kept_.push_back(first_hidden() + row);
    if (s.wanted_drafts > 0) {
      const Draw last = DrawOf(s, result->accepted_drafts());
      Thread& thread = threads.emplace_back(
          Thread{.sequence = &s,
                 .result = result,
                 .sampler = s.sampler,
                 .recent_tokens = {last.recent_tokens.begin(),
                                   last.recent_tokens.end()},
                 .hidden_vector = s.slot,
                 .index = last.position,
                 .position = step.rows[row].position.axes[0] + 1});
      thread.sampler.logprobs = false;
    }
    ++result;
  }
  backend_.Upload(host_kept_.data(), SizeInBytes(host_kept_), kept_);
  for (const int32_t* kept = kept_; const StepSequence& s : step.sequences) {
    backend_.GatherRows(vectors_, kept++, Vectors(s.slot, 1));
  }
  return threads;
}

absl::Status Drafter::Draft(const Step& step,
                            absl::Span<SequenceResult> results,
                            Scratch scratch) {
  std::vector<Thread> threads = KeepHidden(step, results);
  for (int round = 0; !threads.empty();) {
    RETURN_IF_ERROR(RunRound(round++, absl::MakeSpan(threads), scratch));
    std::erase_if(threads, [&](const Thread& thread) {
      return thread.sequence->wanted_drafts == round;
    });
  }
  return absl::OkStatus();
}

void Drafter::Assist(const Head& head, const Step& step, Scratch scratch) {
  for (int round = 0; RowsInRound(step, round) > 0; ++round) {
    head.ComputeForLeader({}, RowsInRound(step, round), scratch);
  }
}

// A draft is drawn with the seed and the settings that will check it. Where the
// drafter's probabilities are near the model's, the two then agree at any
// temperature.
absl::Status Drafter::RunRound(int round, absl::Span<Thread> threads,
                               Scratch scratch) {
  std::vector<SequenceRows> sequences;
  std::vector<Position> positions;
  std::vector<Draw> draws;
  host_pairs_.clear();
  int rows = 0;
  for (Thread& thread : threads) {
    const int index = thread.index + round;
    const int position = thread.position + round;
    const int32_t token = LatestOf(*thread.result);
    std::vector<int32_t>& recent = thread.recent_tokens;
    if (!recent.empty()) recent.push_back(token);
    if (std::ssize(recent) > thread.sampler.penalty_window) {
      recent.erase(recent.begin());
    }
    sequences.push_back({{rows, rows + 1}, thread.sequence->slot, index});
    positions.push_back({{position, position, position}});
    draws.push_back({&thread.sampler, recent, index + 1});
    AddRow(token, thread.hidden_vector);
    thread.hidden_vector = first_hidden() + rows++;
  }
  UploadRows();
  cache_.SetRows(backend_, std::move(sequences));
  backend_.Upload(positions.data(), SizeInBytes(positions), positions_);

  const Matrix turns = scratch.TakeMatrix(rows, 2 * rotary_pairs_);
  backend_.ComputeTurns(positions_, rotary_, turns);
  const Pass pass = {cache_.batch(rows), turns, norm_epsilon_};
  const Matrix stream = Join(rows, scratch);
  for (const std::optional<HalfLayer>& layer : block_) {
    RunHalfLayer(backend_, pass, layer.value(), stream, stream, scratch);
  }
  backend_.RmsNorm(stream, head_norm_, norm_epsilon_, stream);
  backend_.RmsNorm(stream, hidden_norm_, norm_epsilon_,
                   Vectors(first_hidden(), rows));
  backend_.Sample(head_.ComputeForLeader(stream, rows, scratch),
                  absl::MakeSpan(draws));
  RETURN_IF_ERROR(backend_.Finish());
  for (int row = 0; row < rows; ++row) {
    threads[row].result->drafts.push_back(
        draws[row].result.value_or(SampledToken()).token);
  }
  return absl::OkStatus();
}

}  // namespace motley

#include "worker/head.h"

#include <algorithm>
#include <string>

#include "base/units.h"
#include "model/architectures/footprint.h"

namespace motley {
namespace {

int LogitRowsOf(const StepSequence& s) {
  return s.readout == Readout::kLogits ? s.readout_rows : 0;
}

int SampledRowsOf(const StepSequence& s) { return s.output_rows; }

}  // namespace

Draw DrawOf(const StepSequence& sequence, int output) {
  const int later_drafts = sequence.output_rows - 1 - output;
  absl::Span<const int32_t> recent = sequence.recent_tokens;
  recent.remove_suffix(std::min<size_t>(later_drafts, recent.size()));
  return {&sequence.sampler,
          recent.last(
              std::min<size_t>(sequence.sampler.penalty_window, recent.size())),
          sequence.first_index + sequence.rows - later_drafts};
}

Head::Head(Backend& backend, const ModelSpec& model, const Capacity& capacity,
           const Role& role, Loader& loader)
    : backend_(backend),
      role_(role),
      width_(model.width()),
      vocabulary_(model.vocabulary()),
      norm_epsilon_(model.norm_epsilon),
      norm_(loader.LoadVector(model.head_norm)),
      weights_(loader.LoadWeights(model.head)) {
  const int64_t rows = MostRows(capacity);
  rows_ = loader.Allocate<int32_t>(rows);
  if (role.leads) logits_ = loader.Allocate<float>(rows * vocabulary_);
  if (role.splits_head) {
    own_logits_ = loader.Allocate<float>(rows * weights_.rows);
  }
}

int Head::RowsOf(const Step& step) {
  int rows = 0;
  for (const StepSequence& s : step.sequences) {
    rows += SampledRowsOf(s) + LogitRowsOf(s);
  }
  return rows;
}

int Head::MostRows(const Capacity& capacity) {
  return HeadRows(capacity.slots, capacity.draft_rows, capacity.logit_rows);
}

void Head::BeginStep(const Step& step) {
  host_rows_.clear();
  for (const auto count : {SampledRowsOf, LogitRowsOf}) {
    for (int end = 0; const StepSequence& s : step.sequences) {
      end += s.rows;
      for (int row = end - count(s); row < end; ++row) {
        host_rows_.push_back(row);
      }
    }
  }
  backend_.Upload(host_rows_.data(), SizeInBytes(host_rows_), rows_);
}

void Head::Compute(ConstMatrix stream, int rows, Scratch scratch) const {
  const Matrix chosen = scratch.TakeMatrix(rows, width_);
  if (has_tokens()) {
    backend_.GatherRows(stream, rows_, chosen);
    Norm(chosen, chosen);
  }
  Project(chosen);
}

void Head::Norm(ConstMatrix in, Matrix out) const {
  backend_.RmsNorm(in, norm_, norm_epsilon_, out);
}

Matrix Head::ComputeForLeader(Matrix normed, int rows, Scratch scratch) const {
  if (role_.splits_head) {
    const Matrix copy = scratch.TakeMatrix(rows, width_);
    backend_.Clear(copy);
    backend_.Combine({normed}, has_tokens() ? copy : Matrix{});
    normed = copy;
  }
  Project(normed);
  return logits(rows);
}

void Head::Project(ConstMatrix normed) const {
  const Matrix all = logits(normed.rows);
  const Matrix own =
      role_.splits_head ? Matrix{own_logits_, normed.rows, weights_.rows} : all;
  if (has_tokens()) backend_.MatMul(normed, {{weights_, own}});
  if (!role_.splits_head) return;
  backend_.Clear(all);
  backend_.Combine({own, role_.first_token, /*posted=*/!role_.leads}, all);
}

void Head::ListDraws(const Step& step) {
  const size_t words = MaskWords(vocabulary_);
  size_t masks = 0;
  for (const StepSequence& s : step.sequences) masks += s.masks.size();
  masks_.resize(std::max(masks_.size(), masks * words));

  draws_.clear();
  for (uint32_t* next = masks_.data(); const StepSequence& s : step.sequences) {
    for (int i = 0; i < s.output_rows; ++i) {
      Draw& draw = draws_.emplace_back(DrawOf(s, i));
      if (i >= std::ssize(s.masks) || s.masks[i].empty()) continue;
      UnpackMask(s.masks[i], {next, words});
      draw.mask = {next, words};
      next += words;
    }
  }
}

void Head::Read(const Step& step, Matrix stream,
                std::vector<SequenceResult>& results) {
  ListDraws(step);
  int logit_row = static_cast<int>(draws_.size());
  backend_.Sample(logits(logit_row), absl::MakeSpan(draws_));

  results.assign(step.sequences.size(), {});
  auto result = results.begin();
  for (int end = 0; const StepSequence& s : step.sequences) {
    std::vector<float>& readout = result++->readout;
    end += s.rows;
    if (s.readout_rows == 0) continue;
    Matrix rows = stream.Rows({end - s.readout_rows, end});
    if (s.readout == Readout::kHidden) {
      Norm(rows, rows);
    } else {
      rows = logits(0).Rows({logit_row, logit_row + s.readout_rows});
      logit_row += s.readout_rows;
    }
    readout.resize(rows.size());
    backend_.Download(rows.data, SizeInBytes(readout), readout.data());
  }
}

void Head::Collect(const Step& step, absl::Span<SequenceResult> results) const {
  const Draw* draws = draws_.data();
  SequenceResult* result = results.data();
  for (int end = 0; const StepSequence& s : step.sequences) {
    end += s.rows;
    for (int i = 0; i < s.output_rows; ++i) {
      const absl::StatusOr<SampledToken>& drawn = draws[i].result;
      if (!drawn.ok()) {
        result->error_code = drawn.status().code();
        result->error = std::string(drawn.status().message());
        break;
      }
      result->tokens.push_back(*drawn);
      const int next = end - s.draft_rows + i;
      if (next == end || step.rows[next].token != drawn->token) break;
    }
    draws += s.output_rows;
    ++result;
  }
}

}  // namespace motley

#include "kernels/cuda/card_sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/units.h"
#include "glog/logging.h"
#include "kernels/card_memory.h"
#include "kernels/reference/sampler.h"

namespace motley::cuda {
namespace {

int ResultCount(const SamplerSettings& settings, int vocabulary) {
  CHECK_LE(settings.top_logprobs, kMaxTopLogprobs);
  if (!settings.logprobs) return 1;
  return 1 + std::clamp(settings.top_logprobs, 0, vocabulary);
}

// Appends the draw's edits, and returns where they stand.
Range AddEdits(const Draw& draw, int vocabulary,
               std::vector<LogitEdit>& edits) {
  const int begin = static_cast<int>(edits.size());
  for (const auto [token, bias] : draw.settings->logit_biases) {
    edits.push_back({.token = token, .bias = bias});
  }
  for (const int32_t token : draw.recent_tokens) {
    edits.push_back({.token = token, .repeats = 1});
  }
  std::ranges::stable_sort(edits.begin() + begin, edits.end(), {},
                           &LogitEdit::token);

  // A token's repeats follow its biases, and join the last of its edits.
  int end = begin;
  for (const LogitEdit edit : absl::MakeSpan(edits).subspan(begin)) {
    CHECK(edit.token >= 0 && edit.token < vocabulary) << edit.token;
    if (edit.repeats > 0 && end > begin && edits[end - 1].token == edit.token) {
      ++edits[end - 1].repeats;
    } else {
      edits[end++] = edit;
    }
  }
  edits.resize(end);
  return {begin, end};
}

// The same for its mask.
int32_t AddMask(const Draw& draw, std::vector<uint32_t>& masks) {
  if (draw.mask.empty()) return kNoMask;
  const auto begin = static_cast<int32_t>(masks.size());
  masks.insert(masks.end(), draw.mask.begin(), draw.mask.end());
  return begin;
}

DrawOrder OrderOf(const Draw& draw, int vocabulary, int32_t mask, Range edits,
                  Range results) {
  const SamplerSettings& s = *draw.settings;
  const int top_k = s.top_k < vocabulary ? s.top_k : 0;
  return {
      .mask = mask,
      .edits = edits,
      .penalties = {s.repeat_penalty, s.frequency_penalty, s.presence_penalty},
      .top_k = s.temperature > 0 ? top_k : 1,
      .top_p = s.top_p,
      .temperature = std::max(s.temperature, std::numeric_limits<float>::min()),
      .log_min_p = std::log(double{s.min_p}),
      .uniform = UniformFor(s.seed, draw.position),
      .results = results};
}

absl::StatusOr<SampledToken> ResultOf(const Draw& draw,
                                      absl::Span<const TokenLogprob> results) {
  const auto [token, logprob] = results.front();
  if (token == kLogitsNotFinite) return LogitsNotFiniteError();
  if (token == kEveryTokenBanned) {
    return draw.mask.empty() ? EveryTokenBannedError() : NothingAllowedError();
  }
  return SampledToken{.token = token,
                      .logprob = draw.settings->logprobs ? logprob : 0,
                      .top = {results.begin() + 1, results.end()}};
}

template <typename T>
void AppendBytes(const std::vector<T>& values, std::vector<std::byte>& bytes) {
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  bytes.insert(bytes.end(), first, first + SizeInBytes(values));
}

}  // namespace

void CardSampler::Enqueue(Matrix logits, absl::Span<Draw> draws) {
  draws_ = draws.first(logits.rows);
  starts_.assign(1, 0);
  for (const Draw& draw : draws_) {
    starts_.push_back(starts_.back() +
                      ResultCount(*draw.settings, logits.cols));
  }
  results_.resize(starts_.back());
  for (int row = 0; row < logits.rows; row += kSamplerRows) {
    EnqueueRows(logits, {row, std::min(row + kSamplerRows, logits.rows)});
  }
}

void CardSampler::EnqueueRows(Matrix logits, Range rows) {
  const int first_result = starts_[rows.begin];
  const int result_count = starts_[rows.end] - first_result;
  orders_.clear();
  masks_.clear();
  edits_.clear();
  for (int row = rows.begin; row < rows.end; ++row) {
    orders_.push_back(OrderOf(
        draws_[row], logits.cols, AddMask(draws_[row], masks_),
        AddEdits(draws_[row], logits.cols, edits_),
        {starts_[row] - first_result, starts_[row + 1] - first_result}));
  }
  message_.clear();
  AppendBytes(orders_, message_);
  AppendBytes(masks_, message_);
  AppendBytes(edits_, message_);

  Workspace workspace = device_.workspace;
  auto* message = workspace.Take<std::byte>(SizeInBytes(message_));
  auto* results = workspace.Take<TokenLogprob>(result_count);
  transfers_.Upload(message_.data(), SizeInBytes(message_), message);
  std::byte* masks = message + SizeInBytes(orders_);
  Sample(device_, workspace, logits.Rows(rows),
         reinterpret_cast<const DrawOrder*>(message),
         reinterpret_cast<const uint32_t*>(masks),
         reinterpret_cast<LogitEdit*>(masks + SizeInBytes(masks_)), results);
  transfers_.Download(results, result_count * int64_t{sizeof(TokenLogprob)},
                      &results_[first_result]);
}

void CardSampler::Collect() {
  for (size_t row = 0; row < draws_.size(); ++row) {
    draws_[row].result = ResultOf(
        draws_[row], absl::MakeSpan(results_).subspan(
                         starts_[row], starts_[row + 1] - starts_[row]));
  }
  draws_ = {};
}

}  // namespace motley::cuda

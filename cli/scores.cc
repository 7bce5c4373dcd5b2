#include "cli/scores.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace motley {

Prediction::Prediction(absl::Span<const float> logits)
    : logits_(logits),
      top_token_(static_cast<int32_t>(std::ranges::max_element(logits) -
                                      logits.begin())) {
  const float top = logits[top_token_];
  double sum = 0;
  for (const float logit : logits) {
    valid_ &= std::isfinite(logit);
    sum += std::exp(logit - top);
  }
  log_sum_ = top + std::log(sum);
}

double Prediction::DivergenceFrom(const Prediction& truth) const {
  const float top = truth.logits_[truth.top_token_];
  double sum = 0;
  for (size_t i = 0; i < logits_.size(); ++i) {
    const float logit = truth.logits_[i];
    sum += std::exp(logit - top) * (double{logit} - logits_[i]);
  }
  const double mean_gap = sum * std::exp(top - truth.log_sum_);
  return std::max(mean_gap + (log_sum_ - truth.log_sum_), 0.0);
}

void Series::Add(double value) {
  values_.push_back(value);
  sum_ += value;
}

double Series::Error() const {
  if (size() < 2) return 0;
  const double mean = Mean();
  double squares = 0;
  for (const double value : values_) squares += (value - mean) * (value - mean);
  const auto count = static_cast<double>(size());
  return std::sqrt(squares / count / (count - 1));
}

double Series::Quantile(double fraction) const {
  std::vector<double> sorted = values_;
  std::ranges::sort(sorted);
  const double place = fraction * static_cast<double>(size() - 1);
  const auto below = static_cast<int64_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, size() - 1)],
                   place - static_cast<double>(below));
}

}  // namespace motley

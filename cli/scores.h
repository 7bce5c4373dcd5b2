// The statistics of `motley perplexity`, in nats.

#ifndef MOTLEY_CLI_SCORES_H_
#define MOTLEY_CLI_SCORES_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace motley {

// A model's prediction for one position. It points to the logits.
class Prediction {
 public:
  explicit Prediction(absl::Span<const float> logits);

  // False if a logit is not a finite number. The rest then means nothing.
  bool valid() const { return valid_; }
  int32_t top_token() const { return top_token_; }
  double SurpriseAt(int32_t token) const { return log_sum_ - logits_[token]; }
  // Kullback-Leibler's, over all tokens, if `truth` is right.
  double DivergenceFrom(const Prediction& truth) const;

 private:
  absl::Span<const float> logits_;
  int32_t top_token_;
  double log_sum_ = 0;
  bool valid_ = true;
};

// A value for each token. Its statistics need at least one.
class Series {
 public:
  void Add(double value);

  int64_t size() const { return std::ssize(values_); }
  double Mean() const { return sum_ / static_cast<double>(size()); }
  // The mean's standard error, if the values were independent.
  double Error() const;
  // `fraction` is from 0, the least, to 1. Between values it is linear.
  double Quantile(double fraction) const;

 private:
  std::vector<double> values_;
  double sum_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_CLI_SCORES_H_

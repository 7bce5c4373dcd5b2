#include "kernels/reference/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "base/units.h"
#include "kernels/reference/sampling_rules.h"
#include "kernels/scans.h"

namespace motley {
namespace {

// The logarithm of the softmax's denominator.
double LogSumExp(absl::Span<const float> logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

// Copies the logits that `mask` allows, and bans the rest.
void CopyMasked(absl::Span<const float> logits, absl::Span<const uint32_t> mask,
                std::vector<float>& out) {
  // Compilers vectorise a lookup in this, and not a shift by the index.
  static constexpr auto kBits = [] {
    std::array<uint32_t, 32> bits = {};
    for (int i = 0; i < 32; ++i) bits[i] = 1U << i;
    return bits;
  }();
  const size_t words = DivideRoundingUp(logits.size(), 32);
  out.resize(words * 32);
  std::ranges::copy(logits, out.begin());
  for (size_t w = 0; w < words; ++w) {
    const uint32_t word = mask[w];
    float* run = &out[32 * w];
    for (size_t i = 0; i < 32; ++i) {
      run[i] = (word & kBits[i]) != 0 ? run[i] : kBanned;
    }
  }
  out.resize(logits.size());
}

}  // namespace

absl::Status LogitsNotFiniteError() {
  return absl::InternalError(
      "The model computed NaN or infinite logits. Its file is probably "
      "damaged; download it again.");
}

absl::Status EveryTokenBannedError() {
  return absl::InvalidArgumentError(
      "The logit biases ban every token. Leave at least one.");
}

absl::Status NothingAllowedError() {
  return absl::OutOfRangeError("The mask and the logit biases leave no token.");
}

absl::StatusOr<SampledToken> Sampler::Sample(
    absl::Span<const float> logits, const SamplerSettings& settings,
    absl::Span<const int32_t> recent_tokens, int position,
    absl::Span<const uint32_t> mask) {
  if (!AllFinite(logits)) return LogitsNotFiniteError();
  Filter(Adjust(logits, settings, recent_tokens, mask), settings);
  if (candidates_.empty()) {
    return mask.empty() ? EveryTokenBannedError() : NothingAllowedError();
  }
  SampledToken sampled = {
      .token = Pick(settings.temperature, UniformFor(settings.seed, position))};
  if (!settings.logprobs) return sampled;

  KeepLikeliest(logits, std::max(settings.top_logprobs, 1), kBanned);
  const double log_sum = LogSumExp(logits, candidates_.front().logit);
  sampled.logprob = static_cast<float>(logits[sampled.token] - log_sum);
  if (settings.top_logprobs == 0) return sampled;
  for (const auto [token, logit] : candidates_) {
    sampled.top.push_back({token, static_cast<float>(logit - log_sum)});
  }
  return sampled;
}

absl::Span<const float> Sampler::Adjust(absl::Span<const float> logits,
                                        const SamplerSettings& settings,
                                        absl::Span<const int32_t> recent_tokens,
                                        absl::Span<const uint32_t> mask) {
  if (!mask.empty()) {
    CopyMasked(logits, mask, adjusted_);
  } else if (settings.logit_biases.empty() && recent_tokens.empty()) {
    return logits;
  } else {
    adjusted_.assign(logits.begin(), logits.end());
  }
  for (const auto [token, bias] : settings.logit_biases) {
    adjusted_.at(token) = Biased(adjusted_.at(token), bias);
  }

  const Penalties penalties = {settings.repeat_penalty,
                               settings.frequency_penalty,
                               settings.presence_penalty};
  absl::flat_hash_map<int32_t, int> counts;
  for (const int32_t token : recent_tokens) ++counts[token];
  for (const auto& [token, count] : counts) {
    adjusted_.at(token) = penalties.Apply(adjusted_.at(token), count);
  }
  return adjusted_;
}

// Keeps at most `count` of the logits above `floor`, in one pass: whenever
// twice as many have gathered, the worse half goes and the floor rises.
void Sampler::KeepLikeliest(absl::Span<const float> logits, size_t count,
                            float floor) {
  const auto drop_the_rest = [&] {
    const auto last = candidates_.begin() + static_cast<ptrdiff_t>(count) - 1;
    std::nth_element(candidates_.begin(), last, candidates_.end());
    floor = last->logit;
    candidates_.resize(count);
  };
  candidates_.clear();
  const auto next_from = [&](size_t token) {
    return FindFrom(logits, token,
                    [floor](float logit) { return logit > floor; });
  };
  for (size_t token = next_from(0); token < logits.size();
       token = next_from(token + 1)) {
    candidates_.push_back({static_cast<int32_t>(token), logits[token]});
    if (candidates_.size() == 2 * count) drop_the_rest();
  }
  if (candidates_.size() > count) drop_the_rest();
  std::ranges::sort(candidates_, std::less());
}

// Top-k, top-p and min-p each keep some of the likeliest tokens, so together
// they keep the shortest of the three runs.
void Sampler::Filter(absl::Span<const float> logits,
                     const SamplerSettings& settings) {
  const bool greedy = settings.temperature <= 0;
  KeepLikeliest(logits, greedy ? 1 : std::max(settings.top_k, 1), kBanned);
  if (greedy || candidates_.empty()) return;
  const float largest = candidates_.front().logit;
  const double min_p_floor = largest + std::log(double{settings.min_p});

  double total = 0;  // Of the weights that top-k leaves, the largest being 1.
  if (settings.top_k > 0) {
    for (const Candidate& c : candidates_) total += std::exp(c.logit - largest);
  } else {
    // Sorting the whole vocabulary would be slow. Tokens under this floor add
    // up to less than what top-p cuts off.
    total = std::exp(LogSumExp(logits, largest) - largest);
    const double top_p_floor =
        largest +
        std::log((1.0 - settings.top_p) / static_cast<double>(logits.size()));
    const auto floor = static_cast<float>(std::max(min_p_floor, top_p_floor));
    KeepLikeliest(logits, logits.size(), std::nextafter(floor, kBanned));
  }

  size_t kept = 1;
  double sum = 1;
  for (; kept < candidates_.size(); ++kept) {
    const float logit = candidates_[kept].logit;
    if (logit < min_p_floor) break;
    if (settings.top_p < 1 && sum >= settings.top_p * total) break;
    sum += std::exp(logit - largest);
  }
  candidates_.resize(kept);
}

int32_t Sampler::Pick(float temperature, double uniform) const {
  if (candidates_.size() == 1) return candidates_.front().token;
  const double largest = candidates_.front().logit;
  const auto weight = [&](const Candidate& c) {
    return std::exp((c.logit - largest) / temperature);
  };
  double total = 0;
  for (const Candidate& c : candidates_) total += weight(c);
  double left = uniform * total;
  for (const Candidate& c : candidates_) {
    left -= weight(c);
    if (left < 0) return c.token;
  }
  return candidates_.front().token;  // Rounding left a sliver over.
}

}  // namespace motley

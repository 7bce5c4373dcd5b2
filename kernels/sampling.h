// How a token is chosen, and what is reported about the choice.

#ifndef MOTLEY_KERNELS_SAMPLING_H_
#define MOTLEY_KERNELS_SAMPLING_H_

#include <cstdint>
#include <vector>

namespace motley {

// These bound the size of a step.
inline constexpr int kMaxLogitBiases = 16384;
inline constexpr int kMaxPenaltyWindow = 16384;
inline constexpr int kMaxTopLogprobs = 1024;

struct LogitBias {
  bool operator==(const LogitBias&) const = default;

  int32_t token = 0;
  float bias = 0;  // Minus infinity bans the token.
};

// The settings apply in the order in which they stand. The defaults are
// llama-server's.
struct SamplerSettings {
  bool operator==(const SamplerSettings&) const = default;

  std::vector<LogitBias> logit_biases;

  // The penalties look at this many of the latest tokens, the prompt's too.
  int32_t penalty_window = 64;
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;

  int32_t top_k = 40;  // 0 keeps all.
  float top_p = 0.95F;
  float min_p = 0.05F;
  float temperature = 0.8F;  // 0 takes the likeliest token.

  // The draw depends only on the seed and the token's position.
  uint64_t seed = 0;

  // Log-probabilities are the model's own, before any setting above.
  bool logprobs = false;
  int32_t top_logprobs = 0;
};

struct TokenLogprob {
  bool operator==(const TokenLogprob&) const = default;

  int32_t token = 0;
  float logprob = 0;
};

struct SampledToken {
  bool operator==(const SampledToken&) const = default;

  int32_t token = 0;
  float logprob = 0;              // Set if `logprobs` was.
  std::vector<TokenLogprob> top;  // The likeliest first.
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_SAMPLING_H_

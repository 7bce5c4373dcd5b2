#ifndef MOTLEY_KERNELS_REFERENCE_SAMPLER_H_
#define MOTLEY_KERNELS_REFERENCE_SAMPLER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/sampling.h"

namespace motley {

// The ways in which a draw fails, on any backend.
absl::Status LogitsNotFiniteError();
absl::Status EveryTokenBannedError();
absl::Status NothingAllowedError();  // The same under a mask: OutOfRange.

// Chooses a token from logits. The choice is a function of the arguments alone,
// so a request can be batched, put aside or replayed without changing; the
// object only keeps buffers. Ties go to the lower token.
class Sampler {
 public:
  // `position` is the index that the new token will have. Unless `mask` is
  // empty it has a bit for each token, the lowest first, and bans those whose
  // bit is 0 before any setting applies. Fails if a logit is not finite, or if
  // every token is banned.
  absl::StatusOr<SampledToken> Sample(absl::Span<const float> logits,
                                      const SamplerSettings& settings,
                                      absl::Span<const int32_t> recent_tokens,
                                      int position,
                                      absl::Span<const uint32_t> mask = {});

 private:
  struct Candidate {
    bool operator<(const Candidate& other) const {
      return logit != other.logit ? logit > other.logit : token < other.token;
    }

    int32_t token;
    float logit;
  };

  absl::Span<const float> Adjust(absl::Span<const float> logits,
                                 const SamplerSettings& settings,
                                 absl::Span<const int32_t> recent_tokens,
                                 absl::Span<const uint32_t> mask);
  void KeepLikeliest(absl::Span<const float> logits, size_t count, float floor);
  void Filter(absl::Span<const float> logits, const SamplerSettings& settings);
  int32_t Pick(float temperature, double uniform) const;

  std::vector<float> adjusted_;
  std::vector<Candidate> candidates_;  // The likeliest first.
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_REFERENCE_SAMPLER_H_

// A request for tokens and the way its answer comes back. No text appears at
// this level.

#ifndef MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_
#define MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/sampling.h"

namespace motley {

using RequestId = int64_t;

struct TokenRequest {
  std::vector<int32_t> prompt;
  SamplerSettings sampler;
  // Unset, generation goes on until the sink stops it or the context is full.
  // With 0 the prompt is only read, which warms the cache.
  std::optional<int> max_tokens;
  // Whether to reuse what the cache holds of the prompt, and leave this request
  // there for later ones. The answer is the same either way.
  bool cache_prompt = true;
};

// InvalidArgument, naming the culprit, unless a model with so many tokens and
// so much context can run the request.
absl::Status CheckRequest(const TokenRequest& request, int vocabulary,
                          int context);

enum class EndCause : uint8_t {
  kSinkStopped,
  kMaxTokens,
  kContextFull,
  kError,  // Cancellation too.
};

struct TokenOutcome {
  EndCause cause = EndCause::kError;
  absl::Status error;  // OK unless `cause` is kError.
  int prompt_tokens = 0;
  int cached_tokens = 0;  // The part of the prompt that was not computed.
  int generated_tokens = 0;
  absl::Duration prompt_time;      // From leaving the queue to the first token.
  absl::Duration generation_time;  // From the first token to the last.
};

// Receives one request's answer. Calls never overlap, but come from any thread
// and hold up every request: they must not block or call the engine.
class TokenSink {
 public:
  virtual ~TokenSink() = default;

  // Returns whether to go on. This is where end-of-text and stop strings act.
  virtual bool OnToken(const SampledToken& token) = 0;

  // Called exactly once, and last.
  virtual void OnEnd(const TokenOutcome& outcome) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_

// A request for tokens and the way its answer comes back. No text appears at
// this level.

#ifndef MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_
#define MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "coordinator/scheduler/token_constraint.h"
#include "kernels/sampling.h"
#include "transport/step.h"

namespace motley {

using RequestId = int64_t;

// The largest temperature or penalty.
inline constexpr double kMaxSetting = 1e9;

// What the encoder has made of an image: a token for each cell, row by row.
struct EncodedImage {
  int tokens() const { return rows * cols; }

  // From 0 up. The cache takes images with the same id to be the same.
  int32_t id = 0;
  int rows = 0;
  int cols = 0;
  std::vector<float> embeddings;  // [tokens, the model's width]
};

struct PromptImage {
  // It takes the place of image->tokens() of the prompt's, from this one on.
  int first_token = 0;
  std::shared_ptr<const EncodedImage> image;
};

// Asks for a vector for each of the prompt's tokens from `first_token` on.
struct PromptReadout {
  Readout kind = Readout::kHidden;
  int first_token = 0;
};

struct TokenRequest {
  std::vector<int32_t> prompt;
  SamplerSettings sampler;
  // Unset, generation goes on until the sink stops it or the context is full.
  // With 0 the prompt is only read, which warms the cache.
  std::optional<int> max_tokens;
  // Whether to reuse what the cache holds of the prompt, and leave this request
  // there for later ones. The answer is the same either way.
  bool cache_prompt = true;
  // In order, and with text after the last.
  std::vector<PromptImage> images;
  // If set, nothing is generated, and the prompt may fill the context.
  std::optional<PromptReadout> readout;
  std::shared_ptr<TokenConstraint> constraint;  // May be null.
  // Ascending indices of the prompt's tokens at which a message begins, and so
  // a later prompt is likely to part from this one.
  std::vector<int> message_starts;
};

// InvalidArgument, naming the culprit, unless a model with so many tokens and
// so much context can run the request.
absl::Status CheckRequest(const TokenRequest& request, int vocabulary,
                          int context);

enum class EndCause : uint8_t {
  kSinkStopped,
  kMaxTokens,
  kContextFull,
  kNothingAllowed,  // By the constraint and the logit biases together.
  kError,           // Cancellation too.
};

struct TokenOutcome {
  EndCause cause = EndCause::kError;
  absl::Status error;  // OK unless `cause` is kError.
  int prompt_tokens = 0;
  int cached_tokens = 0;  // The part of the prompt that was not computed.
  int generated_tokens = 0;
  absl::Duration prompt_time;      // From leaving the queue to the first token.
  absl::Duration generation_time;  // From the first token to the last.
  int drafts = 0;                  // That were checked.
  int accepted_drafts = 0;
};

// Receives one request's answer. Calls never overlap, but come from any thread
// and hold up every request: they must not block or call the engine.
class TokenSink {
 public:
  virtual ~TokenSink() = default;

  // Returns whether to go on. This is where end-of-text and stop strings act.
  virtual bool OnToken(const SampledToken& token) = 0;

  // Gives each vector of a readout once, in order. Returns whether to go on.
  virtual bool OnVector(absl::Span<const float> /*vector*/) { return true; }

  // Says how much of the prompt is done, the cached part included.
  virtual void OnProgress(int /*done_tokens*/, int /*cached_tokens*/) {}

  // Called exactly once, and last.
  virtual void OnEnd(const TokenOutcome& outcome) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_TOKEN_REQUEST_H_

#include "coordinator/scheduler/token_request.h"

#include <climits>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace motley {
namespace {

absl::Status CheckToken(int32_t token, absl::string_view where,
                        int vocabulary) {
  if (token >= 0 && token < vocabulary) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s has the token id %d. This model's ids run from 0 to %d.", where,
      token, vocabulary - 1));
}

absl::Status CheckSampler(const SamplerSettings& s, int vocabulary) {
  const struct {
    const char* name;
    double value, lowest, highest;
  } settings[] = {
      {"temperature", s.temperature, 0, kMaxSetting},
      {"top_k", static_cast<double>(s.top_k), 0, INT_MAX},
      {"top_p", s.top_p, 0, 1},
      {"min_p", s.min_p, 0, 1},
      {"repeat_penalty", s.repeat_penalty, 1 / kMaxSetting, kMaxSetting},
      {"frequency_penalty", s.frequency_penalty, -kMaxSetting, kMaxSetting},
      {"presence_penalty", s.presence_penalty, -kMaxSetting, kMaxSetting},
      {"The penalties' window", static_cast<double>(s.penalty_window), 0,
       kMaxPenaltyWindow},
      {"The number of log-probabilities", static_cast<double>(s.top_logprobs),
       0, kMaxTopLogprobs},
      {"The number of logit biases", static_cast<double>(s.logit_biases.size()),
       0, kMaxLogitBiases},
  };
  for (const auto& [name, value, lowest, highest] : settings) {
    if (value >= lowest && value <= highest) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %g. It must be from %g to %g.", name, value, lowest, highest));
  }
  for (const auto [token, bias] : s.logit_biases) {
    RETURN_IF_ERROR(CheckToken(token, "logit_bias", vocabulary));
    if (std::isnan(bias)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("The bias of token %d is not a number.", token));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckImages(const TokenRequest& request) {
  for (int end = 0; const auto& [first_token, image] : request.images) {
    if (first_token < end ||
        first_token >= std::ssize(request.prompt) - image->tokens()) {
      return absl::InvalidArgumentError(
          "An image is out of place in the prompt. Text must follow it.");
    }
    end = first_token + image->tokens();
  }
  return absl::OkStatus();
}

absl::Status CheckLength(const TokenRequest& request, int context) {
  const int64_t tokens = std::ssize(request.prompt);
  if (tokens > context - (request.readout ? 0 : 1)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The prompt has %d tokens, which %s a context of %d. Shorten it, or "
        "start the server with a larger -c.",
        tokens,
        request.readout ? "is more than" : "leaves no room for an answer in",
        context));
  }
  const int first = request.readout.value_or(PromptReadout()).first_token;
  if (first >= 0 && first < tokens) return absl::OkStatus();
  return absl::InvalidArgumentError("The readout is outside the prompt.");
}

}  // namespace

absl::Status CheckRequest(const TokenRequest& request, int vocabulary,
                          int context) {
  if (request.prompt.empty()) {
    return absl::InvalidArgumentError(
        "The prompt is empty. Give at least one token.");
  }
  RETURN_IF_ERROR(CheckLength(request, context));
  RETURN_IF_ERROR(CheckImages(request));
  if (request.max_tokens.value_or(0) < 0) {
    return absl::InvalidArgumentError(
        "The token limit is negative. Leave it out for no limit.");
  }
  for (const int32_t token : request.prompt) {
    RETURN_IF_ERROR(CheckToken(token, "The prompt", vocabulary));
  }
  return CheckSampler(request.sampler, vocabulary);
}

}  // namespace motley

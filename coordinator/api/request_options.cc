#include "coordinator/api/request_options.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/api/conversation.h"

namespace motley {
namespace {

absl::Status RefuseUnsupported(const Json& body) {
  // Each field, and the value with which it does nothing.
  const std::pair<const char*, Json> fields[] = {
      {"lora", Json::array()}, {"post_sampling_probs", false},
      {"mirostat", 0},         {"typical_p", 1},
      {"dry_multiplier", 0},   {"xtc_probability", 0},
      {"dynatemp_range", 0},
  };
  for (const auto& [key, neutral] : fields) {
    const Json* value = FindField(body, key);
    if (value != nullptr && *value != neutral) {
      return absl::InvalidArgumentError(
          absl::StrCat("`", key, "` is not supported. Leave it out, or send ",
                       DumpJson(neutral), "."));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadChoices(const Json& body, int* choices) {
  for (const char* key : {"n", "n_cmpl"}) {
    const Json* value = FindField(body, key);
    if (value == nullptr || *value == 1) continue;
    if (choices == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat(
          "`", key,
          "` is not supported on this route. Send a request for each "
          "answer, or use /v1/completions."));
    }
    RETURN_IF_ERROR(ReadValue(*value, key, *choices));
  }
  return absl::OkStatus();
}

absl::Status ReadConstraint(const Json& body, Request& request) {
  RETURN_IF_ERROR(ReadField(body, "grammar", request.grammar));
  if (const Json* schema = FindField(body, "json_schema")) {
    request.json_schema = DumpJson(*schema);
  }
  return ReadResponseFormat(body, request.json_schema);
}

// `target` is a token id, or a text whose tokens all get the bias. A bias of
// false is a ban. The ids are not checked.
absl::Status AddBias(const Json& target, const Json& value,
                     const Tokenizer& tokenizer, std::vector<LogitBias>& out) {
  float bias = -std::numeric_limits<float>::infinity();
  if (value != false) RETURN_IF_ERROR(ReadValue(value, "logit_bias", bias));
  if (target.is_string()) {
    for (const int32_t token :
         tokenizer.Encode(PromptText::Markup(target.get<std::string>()))) {
      out.push_back({token, bias});
    }
    return absl::OkStatus();
  }
  int token = 0;
  RETURN_IF_ERROR(ReadValue(target, "logit_bias", token));
  out.push_back({token, bias});
  return absl::OkStatus();
}

// OpenAI writes {"15": 2}, and llama-server also [[15, 2]].
absl::Status ReadBiases(const Json& biases, const Tokenizer& tokenizer,
                        std::vector<LogitBias>& out) {
  constexpr char kWanted[] = "an object, or a list of [token, bias] pairs";
  if (!biases.is_structured()) return WrongValue("logit_bias", kWanted, biases);
  for (auto entry = biases.begin(); entry != biases.end(); ++entry) {
    if (biases.is_object()) {
      int64_t id = 0;
      const Json target =
          absl::SimpleAtoi(entry.key(), &id) ? Json(id) : Json(entry.key());
      RETURN_IF_ERROR(AddBias(target, *entry, tokenizer, out));
    } else if (entry->is_array() && entry->size() == 2) {
      RETURN_IF_ERROR(AddBias(entry->front(), entry->back(), tokenizer, out));
    } else {
      return WrongValue("logit_bias[]", "a [token, bias] pair", *entry);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadSampler(const Call& call, SamplerSettings& out) {
  const Json& body = call.body;
  if (const Json* biases = FindField(body, "logit_bias")) {
    RETURN_IF_ERROR(
        ReadBiases(*biases, call.service.tokenizer(), out.logit_biases));
    // Clients send the ids of other models' vocabularies.
    const int vocabulary = call.service.engine().info().vocabulary;
    std::erase_if(out.logit_biases, [vocabulary](LogitBias bias) {
      return bias.token < 0 || bias.token >= vocabulary;
    });
  }
  RETURN_IF_ERROR(ReadField(body, "repeat_last_n", out.penalty_window));
  RETURN_IF_ERROR(ReadField(body, "repeat_penalty", out.repeat_penalty));
  RETURN_IF_ERROR(ReadField(body, "frequency_penalty", out.frequency_penalty));
  RETURN_IF_ERROR(ReadField(body, "presence_penalty", out.presence_penalty));
  RETURN_IF_ERROR(ReadField(body, "top_k", out.top_k));
  RETURN_IF_ERROR(ReadField(body, "top_p", out.top_p));
  RETURN_IF_ERROR(ReadField(body, "min_p", out.min_p));
  RETURN_IF_ERROR(ReadField(body, "temperature", out.temperature));
  RETURN_IF_ERROR(ReadField(body, "n_probs", out.top_logprobs));
  if (const Json* value = FindField(body, "seed")) {
    int64_t seed = 0;
    RETURN_IF_ERROR(ReadValue(*value, "seed", seed));
    // llama-server keeps a seed in 32 bits, and so reports -1 as 4294967295.
    const bool random =
        seed == -1 || seed == std::numeric_limits<uint32_t>::max();
    out.seed = random ? RandomSeed() : seed;
  }

  // llama-server takes values beyond these ranges, and its clients send them.
  if (out.penalty_window == -1 || out.penalty_window > kMaxPenaltyWindow) {
    out.penalty_window = kMaxPenaltyWindow;
  }
  if (out.repeat_penalty == 0) out.repeat_penalty = 1;
  out.top_k = std::max(out.top_k, 0);
  out.top_p = std::clamp(out.top_p, 0.0F, 1.0F);
  out.min_p = std::clamp(out.min_p, 0.0F, 1.0F);
  out.temperature = std::max(out.temperature, 0.0F);
  out.top_logprobs = std::max(out.top_logprobs, 0);
  out.logprobs = out.top_logprobs > 0;
  return absl::OkStatus();
}

absl::Status ReadStops(const Json& stops, std::vector<std::string>& out) {
  if (stops.is_string()) return ReadValue(stops, "stop", out.emplace_back());
  if (!stops.is_array()) {
    return WrongValue("stop", "a string or a list of strings", stops);
  }
  for (const Json& stop : stops) {
    if (stop.is_null()) continue;
    RETURN_IF_ERROR(ReadValue(stop, "stop[]", out.emplace_back()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int32_t> ReadToken(const Json& value, absl::string_view name,
                                  const Tokenizer& tokenizer) {
  int token = 0;
  if (!ReadValue(value, name, token).ok() || token < 0 ||
      token >= tokenizer.size()) {
    return WrongValue(
        name, absl::StrCat("a token id from 0 to ", tokenizer.size() - 1),
        value);
  }
  return token;
}

absl::StatusOr<Request> ReadRequestOptions(const Call& call, int* choices) {
  const Json& body = call.body;
  RETURN_IF_ERROR(RefuseUnsupported(body));
  RETURN_IF_ERROR(ReadChoices(body, choices));
  Request request = call.service.NewRequest();
  RETURN_IF_ERROR(ReadConstraint(body, request));
  RETURN_IF_ERROR(ReadSampler(call, request.sampler));
  int max_tokens = -1;
  for (const char* key : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    RETURN_IF_ERROR(ReadField(body, key, max_tokens));
  }
  if (max_tokens >= 0) request.max_tokens = max_tokens;
  if (const Json* stops = FindField(body, "stop")) {
    request.stops.clear();
    RETURN_IF_ERROR(ReadStops(*stops, request.stops));
  }
  RETURN_IF_ERROR(ReadField(body, "ignore_eos", request.ignore_eos));
  RETURN_IF_ERROR(ReadField(body, "cache_prompt", request.cache_prompt));
  RETURN_IF_ERROR(ReadField(body, "return_progress", request.report_progress));
  return request;
}

}  // namespace motley

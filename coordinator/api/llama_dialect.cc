#include "coordinator/api/llama_dialect.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/api/conversation.h"
#include "coordinator/api/text_filters.h"

namespace motley::llama_dialect {
namespace {

struct Encoding {
  bool add_bos = true;  // If the content begins with text.
  bool parse_special = true;
};

// Reads a text, or a list of texts and token ids that are joined.
absl::StatusOr<std::vector<int32_t>> ReadContent(const Json& content,
                                                 absl::string_view name,
                                                 const Service& service,
                                                 Encoding encoding) {
  if (!content.is_string() && !content.is_array()) {
    return WrongValue(name, "a string or a list of token ids", content);
  }
  const std::string part_name = absl::StrCat(name, "[]");
  std::vector<int32_t> tokens;
  // A string iterates as a list that holds only itself.
  for (const Json& part : content) {
    const bool add_bos = std::exchange(encoding.add_bos, false);
    if (part.is_string()) {
      const PromptText text =
          encoding.parse_special ? PromptText::Markup(part.get<std::string>())
                                 : PromptText::Literal(part.get<std::string>());
      const std::vector<int32_t> more = add_bos
                                            ? service.EncodePrompt(text)
                                            : service.tokenizer().Encode(text);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      ASSIGN_OR_RETURN(tokens.emplace_back(),
                       ReadToken(part, part_name, service.tokenizer()));
    }
  }
  return tokens;
}

absl::StatusOr<std::vector<int32_t>> ReadPrompt(const Call& call) {
  const Json* prompt = FindField(call.body, "prompt");
  if (prompt == nullptr) {
    return absl::InvalidArgumentError(
        "`prompt` is missing. Send a string or a list of token ids.");
  }
  // To llama-server, a list without a token id in it is a list of prompts.
  if (prompt->is_array() && !prompt->empty() &&
      absl::c_none_of(*prompt,
                      [](const Json& part) { return part.is_number(); })) {
    if (prompt->size() > 1) {
      return absl::InvalidArgumentError(
          "A list of several prompts is not supported. Send a request for "
          "each; they run together.");
    }
    prompt = &prompt->front();
  }
  size_t bytes = 0;
  for (const Json& part : *prompt) {
    if (part.is_string()) bytes += part.get_ref<const std::string&>().size();
  }
  RETURN_IF_ERROR(call.service.CheckPromptBytes(bytes));
  return ReadContent(*prompt, "prompt", call.service, {});
}

std::string Spell(absl::Span<const int32_t> tokens,
                  const Tokenizer& tokenizer) {
  std::string bytes;
  for (const int32_t token : tokens) {
    absl::StrAppend(&bytes, tokenizer.Piece(token));
  }
  return ToValidUtf8(bytes);
}

const char* StopTypeOf(FinishReason reason) {
  if (reason == FinishReason::kEndToken) return "eos";
  return reason == FinishReason::kStopString ? "word" : "limit";
}

Json SettingsJson(const Request& request) {
  const SamplerSettings& sampler = request.sampler;
  return {{"seed", sampler.seed},
          {"temperature", sampler.temperature},
          {"top_k", sampler.top_k},
          {"top_p", sampler.top_p},
          {"min_p", sampler.min_p},
          {"repeat_last_n", sampler.penalty_window},
          {"repeat_penalty", sampler.repeat_penalty},
          {"presence_penalty", sampler.presence_penalty},
          {"frequency_penalty", sampler.frequency_penalty},
          {"stop", request.stops},
          {"n_predict", request.max_tokens.value_or(-1)},
          {"ignore_eos", request.ignore_eos},
          {"n_probs", sampler.top_logprobs}};
}

class CompletionFormat final : public AnswerFormat {
 public:
  CompletionFormat(const Service& service, const Request& request,
                   bool return_tokens)
      : service_(service), request_(request), return_tokens_(return_tokens) {}

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json json = Part(deltas, return_tokens_);
    json["stop"] = true;
    json["tokens_predicted"] = finish.generated_tokens;
    json["model"] = service_.name();
    json["generation_settings"] = SettingsJson(request_);
    json["prompt"] = Spell(request_.prompt, service_.tokenizer());
    json["has_new_line"] = has_new_line_;
    json["truncated"] = finish.reason == FinishReason::kContextFull;
    json["stop_type"] = StopTypeOf(finish.reason);
    json["stopping_word"] = finish.stop;
    // What the cache holds afterwards: all but the last token.
    json["tokens_cached"] =
        finish.prompt_tokens + std::max(finish.generated_tokens - 1, 0);
    json["timings"] = TimingsJson(finish);
    return json;
  }

  std::string Next(const Delta& delta) override {
    return EventOf(Part({&delta, 1}, /*with_tokens=*/true));
  }

  std::string Closing(const Finish& finish) override {
    return EventOf(Whole({}, finish));
  }

 private:
  Json Part(absl::Span<const Delta> deltas, bool with_tokens) {
    std::vector<int32_t> tokens;
    for (const Delta& delta : deltas) {
      if (delta.token) tokens.push_back(delta.token->token);
    }
    const std::string text = TextOf(deltas);
    generated_tokens_ += tokens.size();
    has_new_line_ |= absl::StrContains(text, '\n');
    Json json = {{"index", 0},
                 {"content", text},
                 {"tokens", with_tokens ? Json(tokens) : Json::array()},
                 {"id_slot", -1},
                 {"stop", false},
                 {"tokens_predicted", generated_tokens_},
                 {"tokens_evaluated", request_.prompt.size()}};
    if (request_.sampler.logprobs && !tokens.empty()) {
      json["completion_probabilities"] =
          LogprobsJson(deltas, service_.tokenizer());
    }
    return json;
  }

  const Service& service_;
  const Request& request_;
  const bool return_tokens_;
  size_t generated_tokens_ = 0;
  bool has_new_line_ = false;
};

}  // namespace

absl::Status Health(const Call& call) {
  if (call.service.stopping()) return StoppingError();
  const EngineStatus status = call.service.engine().status();
  if (status.state == EngineState::kLoading) {
    return absl::UnavailableError(status.waiting.empty() ? "Loading model"
                                                         : status.waiting);
  }
  if (status.state == EngineState::kFailed) {
    return absl::UnavailableError(status.failure.message());
  }
  call.Reply({{"status", "ok"}});
  return absl::OkStatus();
}

absl::Status Completion(const Call& call) {
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  ASSIGN_OR_RETURN(request.prompt, ReadPrompt(call));
  bool return_tokens = false;
  RETURN_IF_ERROR(ReadField(call.body, "return_tokens", return_tokens));
  CompletionFormat format(call.service, request, return_tokens);
  return Answer(call, request, format);
}

absl::Status Tokenize(const Call& call) {
  Encoding encoding = {.add_bos = false};
  bool with_pieces = false;
  RETURN_IF_ERROR(ReadField(call.body, "add_special", encoding.add_bos));
  RETURN_IF_ERROR(
      ReadField(call.body, "parse_special", encoding.parse_special));
  RETURN_IF_ERROR(ReadField(call.body, "with_pieces", with_pieces));
  std::vector<int32_t> tokens;
  if (const Json* content = FindField(call.body, "content")) {
    ASSIGN_OR_RETURN(tokens,
                     ReadContent(*content, "content", call.service, encoding));
  }
  Json reply;
  Json& list = reply["tokens"] = Json::array();
  for (const int32_t token : tokens) {
    if (with_pieces) {
      const std::string piece(call.service.tokenizer().Piece(token));
      list.push_back(
          {{"id", token},
           {"piece",
            ToValidUtf8(piece) == piece ? Json(piece) : BytesJson(piece)}});
    } else {
      list.push_back(token);
    }
  }
  call.Reply(reply);
  return absl::OkStatus();
}

absl::Status Detokenize(const Call& call) {
  const Tokenizer& tokenizer = call.service.tokenizer();
  std::vector<int32_t> tokens;
  if (const Json* list = FindField(call.body, "tokens")) {
    if (!list->is_array()) {
      return WrongValue("tokens", "a list of token ids", *list);
    }
    for (const Json& token : *list) {
      ASSIGN_OR_RETURN(tokens.emplace_back(),
                       ReadToken(token, "tokens[]", tokenizer));
    }
  }
  call.Reply({{"content", Spell(tokens, tokenizer)}});
  return absl::OkStatus();
}

absl::Status ApplyTemplate(const Call& call) {
  ASSIGN_OR_RETURN(Json variables, ReadConversation(call.body));
  ASSIGN_OR_RETURN(const PromptText prompt,
                   call.service.RenderChat(std::move(variables)));
  call.Reply({{"prompt", prompt.bytes}});
  return absl::OkStatus();
}

}  // namespace motley::llama_dialect

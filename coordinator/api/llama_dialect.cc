#include "coordinator/api/llama_dialect.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/prompt_fields.h"
#include "coordinator/api/request_options.h"
#include "coordinator/api/text_filters.h"
#include "coordinator/api/translation.h"

namespace motley::llama_dialect {
namespace {

absl::StatusOr<Request> ReadOptions(const Call& call) {
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  LineLimits& limits = request.line_limits;
  int milliseconds = 0;
  RETURN_IF_ERROR(ReadField(call.body, "n_indent", limits.min_indent));
  RETURN_IF_ERROR(ReadField(call.body, "t_max_predict_ms", milliseconds));
  if (milliseconds > 0) limits.time = absl::Milliseconds(milliseconds);
  return request;
}

absl::StatusOr<Infill> ReadInfill(const Json& body) {
  if (FindField(body, "input_prefix") == nullptr &&
      FindField(body, "input_suffix") == nullptr) {
    return absl::InvalidArgumentError(
        "`input_prefix` and `input_suffix` are missing. Send the text before "
        "and after the gap.");
  }
  Infill infill;
  RETURN_IF_ERROR(ReadField(body, "input_prefix", infill.prefix));
  RETURN_IF_ERROR(ReadField(body, "prompt", infill.line));
  RETURN_IF_ERROR(ReadField(body, "input_suffix", infill.suffix));
  std::vector<Infill::File>& files = infill.files.emplace();
  const Json* extra = FindField(body, "input_extra");
  if (extra == nullptr) return infill;
  if (!extra->is_array()) return WrongValue("input_extra", "a list", *extra);
  for (const Json& entry : *extra) {
    if (FindField(entry, "text") == nullptr) {
      return WrongValue("input_extra[]",
                        R"({"filename": a string, "text": a string})", entry);
    }
    Infill::File& file = files.emplace_back();
    RETURN_IF_ERROR(ReadField(entry, "filename", file.name));
    RETURN_IF_ERROR(ReadField(entry, "text", file.text));
  }
  return infill;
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
          {"max_tokens", request.max_tokens.value_or(-1)},
          {"ignore_eos", request.ignore_eos},
          {"grammar", request.grammar},
          {"n_probs", sampler.top_logprobs}};
}

// Keeps what `paths` such as "timings/prompt_n" lead to, each under its path.
Json Picked(const Json& reply, const std::vector<std::string>& paths) {
  Json picked = Json::object();
  for (const std::string& path : paths) {
    const Json* value = &reply;
    for (const absl::string_view key : absl::StrSplit(path, '/')) {
      if (value != nullptr) value = FindField(*value, std::string(key).c_str());
    }
    if (value != nullptr) picked[path] = *value;
  }
  return picked;
}

struct ReplyOptions {
  bool return_tokens = false;
  std::vector<std::string> fields;  // Of the last part. Empty means all.
};

class CompletionFormat final : public AnswerFormat {
 public:
  CompletionFormat(const Service& service, const Request& request,
                   ReplyOptions options)
      : service_(service), request_(request), options_(std::move(options)) {}

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json json = Part(deltas, options_.return_tokens);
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
    if (options_.fields.empty()) return json;
    return Picked(json, options_.fields);
  }

  std::string Next(const Delta& delta) override {
    Json json = Part({&delta, 1}, /*with_tokens=*/true);
    if (delta.progress) {
      json["prompt_progress"] = PromptProgressJson(*delta.progress);
    }
    return EventOf(json);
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
  const ReplyOptions options_;
  size_t generated_tokens_ = 0;
  bool has_new_line_ = false;
};

absl::Status Complete(const Call& call,
                      absl::Status (*read_prompt)(const Call&, Request&)) {
  const Field body(call.body);
  ASSIGN_OR_RETURN(Request request, ReadOptions(call));
  ReplyOptions options;
  RETURN_IF_ERROR(body["return_tokens"].Read(options.return_tokens));
  RETURN_IF_ERROR(body["response_fields"].ForEach([&](const Field& path) {
    return path.Read(options.fields.emplace_back());
  }));
  CompletionFormat format(call.service, request, std::move(options));
  return Answer(call, request, format,
                [&](const Call& live) { return read_prompt(live, request); });
}

absl::Status ReadInfillPrompt(const Call& call, Request& request) {
  ASSIGN_OR_RETURN(const Infill infill, ReadInfill(call.body));
  ASSIGN_OR_RETURN(request.prompt, call.service.EncodeNearInfill(infill));
  return absl::OkStatus();
}

std::string SpellIfAny(std::optional<int32_t> token,
                       const Tokenizer& tokenizer) {
  return token ? Spell({*token}, tokenizer) : "";
}

// It has nothing of what a request or its answer says.
Json SlotJson(size_t id, const SlotLoad& slot, int context_tokens) {
  Json json = {
      {"id", id}, {"n_ctx", context_tokens}, {"is_processing", slot.busy}};
  if (slot.request == 0) return json;
  json["id_task"] = slot.request;
  json["n_prompt_tokens"] = slot.prompt_tokens;
  json["n_prompt_tokens_cache"] = slot.cached_tokens;
  json["next_token"].push_back(Json{{"has_next_token", slot.busy},
                                    {"n_decoded", slot.generated_tokens}});
  return json;
}

bool WantsFreeSlot(absl::string_view query) {
  return absl::c_any_of(absl::StrSplit(query, '&'), [](absl::string_view each) {
    return absl::ConsumePrefix(&each, "fail_on_no_slot=") && !each.empty();
  });
}

}  // namespace

absl::Status Completion(const Call& call) { return Complete(call, ReadPrompt); }

absl::Status FillIn(const Call& call) {
  return Complete(call, ReadInfillPrompt);
}

absl::Status Embed(const Call& call) {
  ASSIGN_OR_RETURN(const EmbeddingRequest request, ReadEmbeddingRequest(call));
  ASSIGN_OR_RETURN(const Embeddings embeddings, call.Embed(request));
  Json reply = Json::array();
  for (const std::vector<float>& values : embeddings) {
    Json entry = {{"index", reply.size()}};
    entry["embedding"].push_back(values);
    reply.push_back(std::move(entry));
  }
  call.Reply(reply);
  return absl::OkStatus();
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
                     ReadTokens(*content, "content", call.service, encoding));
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
  ASSIGN_OR_RETURN(const std::string prompt,
                   call.service.RenderChat(call.body));
  call.Reply({{"prompt", prompt}});
  return absl::OkStatus();
}

absl::Status Props(const Call& call) {
  const Service& service = call.service;
  const Tokenizer& tokenizer = service.tokenizer();
  const EngineInfo& info = service.engine().info();
  Json params = SettingsJson(service.NewRequest());
  if (!service.defaults().seed) params["seed"] = -1;
  call.Reply(
      {{"default_generation_settings",
        {{"params", params}, {"n_ctx", info.request_context}}},
       {"total_slots", info.slots},
       {"model_alias", service.name()},
       {"model_path", service.path()},
       {"modalities",
        {{"vision", info.images.ok()}, {"video", false}, {"audio", false}}},
       {"media_marker", kMediaMarker},
       {"endpoint_slots", true},
       {"endpoint_props", false},
       {"chat_template", std::string(service.template_source())},
       {"chat_template_caps",
        {{"supports_tools", service.can_call_tools()},
         {"supports_tool_calls", service.can_call_tools()}}},
       {"bos_token", SpellIfAny(tokenizer.bos(), tokenizer)},
       {"eos_token", SpellIfAny(tokenizer.eos(), tokenizer)},
       {"build_info", "motley-" MOTLEY_VERSION},
       {"is_sleeping", false}});
  return absl::OkStatus();
}

absl::Status Slots(const ServerCall& call) {
  const bool wants_free_slot = WantsFreeSlot(call.request.query);
  return call.WithModel([&](const Call& model) {
    const Engine& engine = model.service.engine();
    std::vector<SlotLoad> slots = engine.status().load.slots;
    slots.resize(engine.info().slots);  // There are none until it has loaded.
    if (wants_free_slot &&
        absl::c_all_of(slots, [](const SlotLoad& slot) { return slot.busy; })) {
      return absl::UnavailableError("Every slot is busy. Try again later.");
    }
    Json reply = Json::array();
    for (const SlotLoad& slot : slots) {
      reply.push_back(
          SlotJson(reply.size(), slot, engine.info().request_context));
    }
    model.Reply(reply);
    return absl::OkStatus();
  });
}

absl::Status SlotAction(const ServerCall& /*call*/) {
  return absl::UnimplementedError(
      "Slots cannot be saved, restored or erased. Send the prompt again: all "
      "slots share one cache, which keeps idle conversations by itself.");
}

}  // namespace motley::llama_dialect

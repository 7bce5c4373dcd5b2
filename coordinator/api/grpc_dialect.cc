#include "coordinator/api/grpc_dialect.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/json.h"
#include "coordinator/api/text_filters.h"

namespace motley::grpc_dialect {
namespace {

void ReadSampling(const v1::Sampling& in, SamplerSettings& out) {
  for (const auto& entry : in.logit_bias()) {
    out.logit_biases.push_back({entry.first, entry.second});
  }
  if (in.has_penalty_window()) out.penalty_window = in.penalty_window();
  if (in.has_repeat_penalty()) out.repeat_penalty = in.repeat_penalty();
  if (in.has_frequency_penalty()) {
    out.frequency_penalty = in.frequency_penalty();
  }
  if (in.has_presence_penalty()) out.presence_penalty = in.presence_penalty();
  if (in.has_top_k()) out.top_k = in.top_k();
  if (in.has_top_p()) out.top_p = in.top_p();
  if (in.has_min_p()) out.min_p = in.min_p();
  if (in.has_temperature()) out.temperature = in.temperature();
  if (in.has_seed()) out.seed = in.seed();
}

Request ReadOptions(const Service& service,
                    const v1::GenerationOptions& options) {
  Request request = service.NewRequest();
  ReadSampling(options.sampling(), request.sampler);
  request.sampler.logprobs = options.has_top_logprobs();
  request.sampler.top_logprobs = options.top_logprobs();
  if (options.has_max_tokens()) request.max_tokens = options.max_tokens();
  if (!options.stop().empty()) {
    request.stops.assign(options.stop().begin(), options.stop().end());
  }
  request.ignore_eos = options.ignore_eos();
  if (options.has_cache_prompt()) request.cache_prompt = options.cache_prompt();
  request.json_schema = options.json_schema();
  request.grammar = options.grammar();
  return request;
}

Infill ReadInfill(const v1::Infill& message) {
  Infill infill = {.prefix = message.prefix(), .suffix = message.suffix()};
  if (message.files().empty()) return infill;
  std::vector<Infill::File>& files = infill.files.emplace();
  for (const v1::Infill::File& file : message.files()) {
    files.push_back({file.name(), file.text()});
  }
  return infill;
}

absl::StatusOr<std::string> ReadContent(const v1::Message& turn, size_t index,
                                        Attachments& images) {
  std::vector<std::string> parts = {turn.content()};
  for (const v1::Part& part : turn.parts()) {
    if (part.kind_case() == v1::Part::kText) {
      parts.push_back(part.text());
      continue;
    }
    const std::string name =
        absl::StrCat("`messages[", index, "].parts[", parts.size() - 1, "]`");
    if (part.kind_case() != v1::Part::kImage) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " is empty. Set `text` or `image`."));
    }
    ASSIGN_OR_RETURN(parts.emplace_back(), images.Add({name, part.image()}));
  }
  return images.Join(parts);
}

absl::StatusOr<Json> ReadMessage(const v1::Message& turn, size_t index,
                                 Attachments& images) {
  Json json;
  json["role"] = turn.role();
  ASSIGN_OR_RETURN(json["content"], ReadContent(turn, index, images));
  if (!turn.reasoning().empty()) json["reasoning_content"] = turn.reasoning();
  if (!turn.tool_call_id().empty()) json["tool_call_id"] = turn.tool_call_id();
  for (const v1::ToolCall& call : turn.tool_calls()) {
    Json& out = json["tool_calls"].emplace_back();
    out["id"] = call.id();
    out["type"] = "function";
    out["function"]["name"] = call.name();
    out["function"]["arguments"] = call.arguments_json();
  }
  return json;
}

absl::Status ReadTools(const v1::ChatRequest& message, Json& chat) {
  for (const v1::Tool& tool : message.tools()) {
    const std::string name =
        absl::StrCat("`tools[", chat["tools"].size(), "].parameters_json`");
    Json& out = chat["tools"].emplace_back();
    out["type"] = "function";
    Json& function = out["function"];
    function["name"] = tool.name();
    function["description"] = tool.description();
    if (tool.parameters_json().empty()) continue;
    ASSIGN_OR_RETURN(function["parameters"],
                     ParseJsonObject(tool.parameters_json(), name));
  }
  const v1::ToolChoice& choice = message.tool_choice();
  if (choice.single_call()) chat["parallel_tool_calls"] = false;
  if (choice.choice_case() == v1::ToolChoice::kName) {
    chat["tool_choice"]["type"] = "function";
    chat["tool_choice"]["function"]["name"] = choice.name();
  } else if (choice.mode() == v1::ToolChoice::MODE_NONE) {
    chat["tool_choice"] = "none";
  } else if (choice.mode() == v1::ToolChoice::MODE_REQUIRED) {
    chat["tool_choice"] = "required";
  } else if (choice.mode() != v1::ToolChoice::MODE_UNSPECIFIED) {
    return absl::InvalidArgumentError(
        "This server knows no such `tool_choice.mode`. Ask for none or "
        "required.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Pooling>> ReadPooling(
    v1::EmbedRequest::Pooling pooling) {
  switch (pooling) {
    case v1::EmbedRequest::POOLING_UNSPECIFIED:
      return std::nullopt;
    case v1::EmbedRequest::POOLING_LAST:
      return Pooling::kLast;
    case v1::EmbedRequest::POOLING_MEAN:
      return Pooling::kMean;
    case v1::EmbedRequest::POOLING_CLS:
      return Pooling::kCls;
    default:
      return absl::InvalidArgumentError(
          "This server knows no such `pooling`. Ask for last, mean or cls.");
  }
}

v1::Finish::Reason ReasonOf(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEndToken:
      return v1::Finish::REASON_END_TOKEN;
    case FinishReason::kStopString:
      return v1::Finish::REASON_STOP_STRING;
    case FinishReason::kMaxTokens:
      return v1::Finish::REASON_MAX_TOKENS;
    case FinishReason::kContextFull:
      return v1::Finish::REASON_CONTEXT_FULL;
  }
  return v1::Finish::REASON_UNSPECIFIED;
}

v1::ModelStatus::State StateOf(EngineState state) {
  switch (state) {
    case EngineState::kLoading:
      return v1::ModelStatus::STATE_LOADING;
    case EngineState::kReady:
      return v1::ModelStatus::STATE_READY;
    case EngineState::kFailed:
      return v1::ModelStatus::STATE_FAILED;
  }
  return v1::ModelStatus::STATE_UNSPECIFIED;
}

void WriteLoad(const SchedulerLoad& load, v1::Load& out) {
  out.set_running_requests(load.running_requests);
  out.set_waiting_requests(load.waiting_requests);
  out.set_cache_tokens_in_use(load.cache_tokens_in_use);
  out.set_prompt_tokens(load.prompt_tokens);
  out.set_generated_tokens(load.generated_tokens);
  out.set_drafts(load.drafts);
  out.set_accepted_drafts(load.accepted_drafts);
  out.set_cached_tokens(load.cached_tokens);
  out.set_spilled_bytes(load.spilled_bytes);
}

void WriteWorker(const WorkerStatus& worker, v1::Worker& out) {
  out.set_device(worker.device);
  out.set_kernels(worker.kernels);
  out.set_pid(worker.pid);
  out.set_threads(worker.threads);
  out.set_first_layer(worker.first_layer);
  out.set_layer_count(worker.layer_count);
  out.set_weight_bytes(worker.weight_bytes);
  out.set_cache_bytes(worker.cache_bytes);
  out.set_scratch_bytes(worker.scratch_bytes);
  out.set_steps(worker.steps);
  out.set_rows(worker.rows);
  out.set_busy_fraction(worker.busy_fraction);
  out.set_cached_experts(worker.cached_experts);
  out.set_expert_lookups(worker.expert_lookups);
  out.set_expert_hits(worker.expert_hits);
  out.set_expert_uploads(worker.expert_uploads);
  out.set_streamed_bytes(worker.streamed_bytes);
  out.set_card(worker.card);
  out.set_card_uuid(worker.card_uuid);
  out.set_part(worker.part);
  out.set_host(worker.host);
}

void WriteLink(const LinkStatus& link, v1::Link& out) {
  out.set_cargo(link.cargo);
  out.mutable_workers()->Assign(link.workers.begin(), link.workers.end());
  out.set_transport(link.transport);
  out.set_problem(ToValidUtf8(link.problem));
}

}  // namespace

absl::StatusOr<Request> ReadRequest(const Service& service,
                                    const v1::GenerateRequest& message,
                                    Wanted wanted) {
  Request request = ReadOptions(service, message.options());
  if (message.has_tokens()) {
    const auto& ids = message.tokens().ids();
    request.prompt.assign(ids.begin(), ids.end());
  } else if (message.prompt_case() == v1::GenerateRequest::kText) {
    RETURN_IF_ERROR(service.SetPrompt(PromptText::Markup(message.text()), {},
                                      wanted, request));
  } else if (message.has_infill()) {
    ASSIGN_OR_RETURN(request.prompt,
                     service.EncodeInfill(ReadInfill(message.infill())));
  } else {
    return absl::InvalidArgumentError(
        "The request has no prompt. Set `text`, `tokens` or `infill`.");
  }
  return request;
}

absl::StatusOr<Request> ReadRequest(const Service& service,
                                    const v1::ChatRequest& message,
                                    Wanted wanted) {
  Json chat;
  if (!message.template_variables_json().empty()) {
    ASSIGN_OR_RETURN(chat["chat_template_kwargs"],
                     ParseJsonObject(message.template_variables_json(),
                                     "`template_variables_json`"));
  }
  Attachments images;
  for (const v1::Message& turn : message.messages()) {
    Json& turns = chat["messages"];
    ASSIGN_OR_RETURN(Json read, ReadMessage(turn, turns.size(), images));
    turns.push_back(std::move(read));
  }
  RETURN_IF_ERROR(ReadTools(message, chat));
  chat["reasoning_format"] = message.separate_reasoning() ? "auto" : "none";
  if (message.has_reasoning_budget()) {
    chat["reasoning_budget_tokens"] = message.reasoning_budget();
  }
  Request request = ReadOptions(service, message.options());
  RETURN_IF_ERROR(service.SetChat(chat, wanted, request, std::move(images)));
  return request;
}

v1::Delta ToProto(const Delta& delta, const Request& request,
                  const Tokenizer& tokenizer) {
  v1::Delta out;
  out.set_text(delta.text);
  out.set_reasoning(delta.reasoning);
  if (delta.call) {
    v1::ToolCall& call = *out.add_tool_calls();
    call.set_id(delta.call->id);
    call.set_name(delta.call->name);
    call.set_arguments_json(delta.call->arguments);
  }
  if (!delta.token) return out;
  v1::GeneratedToken& token = *out.add_tokens();
  token.set_id(delta.token->token);
  token.set_piece(std::string(tokenizer.Piece(delta.token->token)));
  if (request.sampler.logprobs) token.set_logprob(delta.token->logprob);
  for (const TokenLogprob& top : delta.token->top) {
    v1::Candidate& candidate = *token.add_top();
    candidate.set_id(top.token);
    candidate.set_logprob(top.logprob);
    candidate.set_piece(std::string(tokenizer.Piece(top.token)));
  }
  return out;
}

v1::Finish ToProto(const Finish& finish, const Request& request) {
  v1::Finish out;
  out.set_reason(ReasonOf(finish.reason));
  out.set_stop_string(finish.stop);
  out.set_seed(request.sampler.seed);
  out.set_tool_calls(finish.calls);
  v1::Usage& usage = *out.mutable_usage();
  usage.set_prompt_tokens(finish.prompt_tokens);
  usage.set_cached_tokens(finish.cached_tokens);
  usage.set_generated_tokens(finish.generated_tokens);
  usage.set_prompt_seconds(absl::ToDoubleSeconds(finish.prompt_time));
  usage.set_generation_seconds(absl::ToDoubleSeconds(finish.generation_time));
  usage.set_drafts(finish.drafts);
  usage.set_accepted_drafts(finish.accepted_drafts);
  usage.set_reasoning_tokens(finish.reasoning_tokens);
  return out;
}

absl::StatusOr<v1::EmbedResponse> Embed(const Service& service,
                                        const v1::EmbedRequest& message,
                                        Wanted wanted) {
  EmbeddingRequest request;
  ASSIGN_OR_RETURN(request.pooling, ReadPooling(message.pooling()));
  if (message.has_dimensions()) request.dimensions = message.dimensions();
  if (message.has_normalize()) request.normalize = message.normalize();
  RETURN_IF_ERROR(CheckEmbeddingCount(message.inputs_size()));
  for (const v1::EmbedRequest::Input& input : message.inputs()) {
    const auto& ids = input.tokens().ids();
    auto& tokens = request.inputs.emplace_back(ids.begin(), ids.end());
    if (input.kind_case() != v1::EmbedRequest::Input::kText) continue;
    RETURN_IF_ERROR(service.CheckInputBytes(input.text().size()));
    tokens = service.EncodePrompt(PromptText::Markup(input.text()));
    service.EndInput(tokens);
  }
  ASSIGN_OR_RETURN(const Embeddings embeddings, service.Embed(request, wanted));
  v1::EmbedResponse response;
  for (size_t i = 0; i < embeddings.size(); ++i) {
    v1::Embedding& out = *response.add_embeddings();
    out.mutable_values()->Add(embeddings[i].begin(), embeddings[i].end());
    out.set_tokens(static_cast<int32_t>(request.inputs[i].size()));
  }
  return response;
}

v1::TokenizeResponse Tokenize(const Service& service,
                              const v1::TokenizeRequest& message) {
  const PromptText text = message.literal()
                              ? PromptText::Literal(message.text())
                              : PromptText::Markup(message.text());
  const std::vector<int32_t> ids = message.add_bos()
                                       ? service.EncodePrompt(text)
                                       : service.tokenizer().Encode(text);
  v1::TokenizeResponse response;
  response.mutable_ids()->Add(ids.begin(), ids.end());
  return response;
}

v1::ModelStatus StatusOf(const LoadedModel& loaded) {
  const Service& service = *loaded.service;
  const EngineInfo& info = service.engine().info();
  const EngineStatus status = service.engine().status();
  v1::ModelStatus model;
  // A file's name may be any bytes, but a proto string must be UTF-8.
  model.set_name(ToValidUtf8(service.name()));
  model.set_path(ToValidUtf8(service.path()));
  model.set_state(StateOf(status.state));
  model.set_failure(ToValidUtf8(status.failure.message()));
  model.set_waiting(ToValidUtf8(status.waiting));
  model.set_architecture(info.architecture);
  model.set_layers(info.layers);
  model.set_parameters(info.parameters);
  model.set_weight_bytes(info.weight_bytes);
  model.set_slots(info.slots);
  model.set_cache_tokens(info.cache_tokens);
  model.set_context_tokens(info.request_context);
  model.set_takes_images(info.images.ok());
  if (loaded.expires != absl::InfiniteFuture()) {
    model.set_expires_in_seconds(
        std::max(absl::ToDoubleSeconds(loaded.expires - absl::Now()), 0.0));
  }
  model.set_restarts(status.restarts);
  for (const LeftOut& each : status.left_out) {
    v1::LeftOutDevice& out = *model.add_left_out();
    out.set_device(ToValidUtf8(each.device));
    out.set_reason(ToValidUtf8(each.reason));
  }
  WriteLoad(status.load, *model.mutable_load());
  for (const WorkerStatus& worker : status.workers) {
    WriteWorker(worker, *model.add_workers());
  }
  for (const LinkStatus& link : status.links) {
    WriteLink(link, *model.add_links());
  }
  return model;
}

}  // namespace motley::grpc_dialect

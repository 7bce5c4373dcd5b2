#include "coordinator/api/responses_dialect.h"

#include <map>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/request_options.h"
#include "coordinator/api/translation.h"

namespace motley::responses_dialect {
namespace {

// The model sees every tool as a function, and no namespaces.
struct ToolOrigin {
  std::string space;
  std::string name;
  bool custom = false;  // It takes free text: the function's argument `input`.
};
using ToolOrigins = std::map<std::string, ToolOrigin>;  // By FunctionName().

std::string FunctionName(const ToolOrigin& tool) {
  const bool apart = tool.space.empty() || absl::EndsWith(tool.space, "_");
  return absl::StrCat(tool.space, apart ? "" : "__", tool.name);
}

// Of a call, or of the choice of a tool.
absl::StatusOr<std::string> ReadFunctionName(const Field& mention) {
  ToolOrigin tool;
  RETURN_IF_ERROR(mention["namespace"].Read(tool.space));
  ASSIGN_OR_RETURN(tool.name, mention["name"].Text());
  return FunctionName(tool);
}

absl::Status NothingIsStored(const Field& field) {
  return absl::InvalidArgumentError(absl::StrCat(
      "`", field.name(),
      "` needs stored state, and this server keeps none. Set `store` to false "
      "and send the whole conversation in `input`."));
}

Json CustomParameters(const Field& tool) {
  Json input = {{"type", "string"}};
  const Field grammar = tool["format"]["definition"];
  if (grammar.json().is_string()) {
    input["description"] =
        "Text that follows this grammar:\n" + grammar.json().get<std::string>();
  }
  return {{"type", "object"},
          {"properties", {{"input", input}}},
          {"required", Json::array({"input"})}};
}

class RequestReader {
 public:
  RequestReader(const Field& body, ChatDraft& draft, ToolOrigins& origins)
      : body_(body), draft_(draft), origins_(origins) {}

  absl::Status Read() {
    for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
      if (body_[key].given()) return NothingIsStored(body_[key]);
    }
    if (body_["background"].json() == true) {
      return NothingIsStored(body_["background"]);
    }
    RETURN_IF_ERROR(ReadTools(body_["tools"], ""));
    RETURN_IF_ERROR(ReadInput());
    RETURN_IF_ERROR(ReadToolChoice(body_["tool_choice"]));
    draft_.Set("parallel_tool_calls", body_["parallel_tool_calls"].json());
    RETURN_IF_ERROR(draft_.ReadTemplateVariables(body_));
    std::string effort;
    RETURN_IF_ERROR(body_["reasoning"].CheckObject());
    RETURN_IF_ERROR(body_["reasoning"]["effort"].Read(effort));
    if (!effort.empty()) draft_.Set("reasoning_effort", effort);
    return ReadFormat(body_["text"]["format"]);
  }

 private:
  absl::Status ReadInput() {
    std::string instructions;
    RETURN_IF_ERROR(body_["instructions"].Read(instructions));
    if (!instructions.empty()) draft_.AddMessage("system", {instructions});
    const Field input = body_["input"];
    if (input.json().is_string()) {
      draft_.AddMessage("user", {input.json().get<std::string>()});
    } else if (input.json().is_array()) {
      RETURN_IF_ERROR(
          input.ForEach([this](const Field& item) { return ReadItem(item); }));
    }
    const bool readable = input.json().is_string() || input.json().is_array();
    return readable && !draft_.chat()["messages"].empty()
               ? absl::OkStatus()
               : input.MustBe("a string or a list with a message");
  }

  // Items that only hosted tools make are skipped.
  absl::Status ReadItem(const Field& item) {
    std::string type = "message";
    RETURN_IF_ERROR(item["type"].Read(type));
    if (type == "message") return ReadMessage(item);
    if (type == "reasoning") return ReadReasoning(item);
    if (type == "function_call") {
      return ReadCall(item, item["arguments"].json());
    }
    if (type == "custom_tool_call") {
      return ReadCall(item, {{"input", item["input"].json()}});
    }
    if (type == "function_call_output" || type == "custom_tool_call_output") {
      return ReadOutput(item);
    }
    if (type == "additional_tools") return ReadTools(item["tools"], "");
    return type == "item_reference" ? NothingIsStored(item) : absl::OkStatus();
  }

  absl::Status ReadMessage(const Field& item) {
    ASSIGN_OR_RETURN(const std::string role, item["role"].Text());
    ASSIGN_OR_RETURN(const Parts content, ReadContent(item["content"]));
    if (role == "assistant") {
      draft_.AddText(content);
    } else {
      draft_.AddMessage(role, content);
    }
    return absl::OkStatus();
  }

  absl::Status ReadReasoning(const Field& item) {
    const Field parts =
        item[item["content"].json().empty() ? "summary" : "content"];
    if (!parts.given()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Parts thought, ReadContent(parts));
    draft_.AddReasoning(absl::StrJoin(thought, "\n"));
    return absl::OkStatus();
  }

  absl::Status ReadCall(const Field& item, const Json& arguments) {
    ASSIGN_OR_RETURN(const std::string name, ReadFunctionName(item));
    draft_.AddCall(item["call_id"].json(), name, arguments);
    return absl::OkStatus();
  }

  absl::Status ReadOutput(const Field& item) {
    std::string id;
    RETURN_IF_ERROR(item["call_id"].Read(id));
    ASSIGN_OR_RETURN(const Parts content, ReadContent(item["output"]));
    draft_.AddMessage("tool", content)["tool_call_id"] = id;
    return absl::OkStatus();
  }

  absl::StatusOr<Parts> ReadContent(const Field& content) {
    if (content.json().is_string()) {
      return Parts{content.json().get<std::string>()};
    }
    if (!content.json().is_array()) {
      return content.MustBe("a string or a list of parts");
    }
    Parts parts;
    RETURN_IF_ERROR(content.ForEach([&](const Field& part) -> absl::Status {
      ASSIGN_OR_RETURN(parts.emplace_back(), ReadPart(part));
      return absl::OkStatus();
    }));
    return parts;
  }

  absl::StatusOr<std::string> ReadPart(const Field& part) {
    const Field type = part["type"];
    if (type.Is("input_image")) return draft_.AddImage(part["image_url"]);
    if (type.Is("refusal")) return part["refusal"].Text();
    if (type.Is("input_file")) return kUnreadFileNote;
    if (type.Is("input_audio")) {
      return type.MustBe(R"("input_text" or "input_image")");
    }
    return part["text"].Text();
  }

  absl::Status ReadTools(const Field& tools, const std::string& space) {
    return tools.ForEach(
        [&](const Field& tool) { return ReadTool(tool, space); });
  }

  // Hosted tools are skipped.
  absl::Status ReadTool(const Field& tool, const std::string& space) {
    ASSIGN_OR_RETURN(const std::string type, tool["type"].Text());
    if (type != "function" && type != "custom" && type != "namespace") {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string name, tool["name"].Text());
    if (type == "namespace") return ReadTools(tool["tools"], name);
    if (!IsAllowed(name)) return absl::OkStatus();
    RETURN_IF_ERROR(tool["parameters"].CheckObject());
    const ToolOrigin origin = {space, name, type == "custom"};
    draft_.AddTool(
        FunctionName(origin), tool["description"].json(),
        origin.custom ? CustomParameters(tool) : tool["parameters"].json());
    origins_[FunctionName(origin)] = origin;
    return absl::OkStatus();
  }

  bool IsAllowed(const std::string& name) const {
    const Field choice = body_["tool_choice"];
    return !choice["type"].Is("allowed_tools") ||
           absl::c_any_of(choice["tools"].json(), [&](const Json& tool) {
             return Field(tool)["name"].Is(name);
           });
  }

  absl::Status ReadToolChoice(const Field& choice) {
    const Field type = choice["type"];
    if (type.Is("function") || type.Is("custom")) {
      ASSIGN_OR_RETURN(const std::string name, ReadFunctionName(choice));
      draft_.RequireTool(name);
    } else if (type.Is("allowed_tools")) {
      draft_.Set("tool_choice", choice["mode"].json());
    } else if (type.given()) {
      return type.MustBe(R"("function", since no tool is hosted here)");
    } else {
      draft_.Set("tool_choice", choice.json());
    }
    return absl::OkStatus();
  }

  absl::Status ReadFormat(const Field& format) {
    const Field type = format["type"];
    const Field schema = format["schema"];
    if (type.Is("json_schema")) {
      if (!schema.json().is_object()) return schema.MustBe("a JSON Schema");
      draft_.SetSchema(schema.json());
    } else if (type.Is("json_object")) {
      draft_.SetSchema(nullptr);
    } else if (format.given() && !type.Is("text")) {
      return type.MustBe(R"("text", "json_object" or "json_schema")");
    }
    return absl::OkStatus();
  }

  const Field& body_;
  ChatDraft& draft_;
  ToolOrigins& origins_;
};

// What the protocol calls the one part of a message or of a thought.
struct PartWords {
  const char* list;         // The item's field that holds it.
  const char* type;         // Its own.
  const char* part_events;  // With ".added" or ".done".
  const char* text_events;  // With ".delta" or ".done".
};
constexpr PartWords kTextWords = {"content", "output_text", "content_part",
                                  "output_text"};
constexpr PartWords kThoughtWords = {"content", "reasoning_text",
                                     "content_part", "reasoning_text"};
constexpr PartWords kSummaryWords = {"summary", "summary_text",
                                     "reasoning_summary_part",
                                     "reasoning_summary_text"};

Json UsageJson(const Finish& finish) {
  return {
      {"input_tokens", finish.prompt_tokens},
      {"input_tokens_details",
       {{"cached_tokens", finish.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", finish.generated_tokens},
      {"output_tokens_details",
       {{"reasoning_tokens", finish.reasoning_tokens}}},
      {"total_tokens", finish.prompt_tokens + finish.generated_tokens}};
}

// Codex repeats a request after any code but the first two.
const char* FailureCodeOf(const absl::Status& error) {
  if (ContextOverflowOf(error)) return "context_length_exceeded";
  return HttpStatusOf(error) < 500 ? "invalid_prompt" : "server_error";
}

// A response before its first item. It repeats the request's settings.
Json NewResponse(const Json& body, const std::string& model) {
  Json response = {{"id", NewId("resp_")},
                   {"object", "response"},
                   {"created_at", absl::ToUnixSeconds(absl::Now())},
                   {"model", model},
                   {"status", "in_progress"},
                   {"output", Json::array()},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"usage", nullptr},
                   {"store", false},
                   {"tools", Json::array()},
                   {"tool_choice", "auto"},
                   {"parallel_tool_calls", true}};
  for (const char* key :
       {"tools", "tool_choice", "parallel_tool_calls", "instructions", "text",
        "reasoning", "temperature", "top_p", "max_output_tokens", "metadata"}) {
    if (const Json* value = FindField(body, key)) response[key] = *value;
  }
  return response;
}

class ResponseFormat final : public BlockFormat {
 public:
  // A client that asks for summaries shows only those, so it gets each thought
  // as its own summary.
  ResponseFormat(const Json& body, const std::string& model,
                 ToolOrigins origins)
      : response_(NewResponse(body, model)), origins_(std::move(origins)) {
    const Field summary = Field(body)["reasoning"]["summary"];
    if (summary.given() && !summary.Is("none")) thought_words_ = kSummaryWords;
  }

  std::string Opening() override {
    if (events_ > 0) return "";
    const std::string created = ResponseEvent("created");
    return created + ResponseEvent("in_progress");
  }

  // Codex's timeout counts events, and a comment is none.
  std::string KeepAlive() override {
    return events_ == 0 ? Opening() : ResponseEvent("in_progress");
  }

  std::string Failure(const absl::Status& error) override {
    const std::string opening = Opening();
    response_["status"] = "failed";
    response_["error"] = {{"code", FailureCodeOf(error)},
                          {"message", std::string(error.message())}};
    return opening + ResponseEvent("failed");
  }

 private:
  Json Reply(const Finish& finish) override {
    Conclude(finish);
    return Snapshot();
  }

  std::string BlockBegan(const Block& block) override {
    std::string events = ItemEvent("output_item.added", block);
    if (block.kind == Kind::kCall) return events;
    return events + PartEvent(WordsOf(block).part_events, ".added", block,
                              {{"part", PartJson(block)}});
  }

  std::string BlockGrew(const Block& block, const std::string& text) override {
    if (block.kind != Kind::kCall) {
      return TextEvent(".delta", block, {{"delta", text}});
    }
    const CallWords call = CallWordsOf(block);
    return PartEvent(call.events, ".delta", block, {{"delta", call.value}});
  }

  std::string BlockEnded(const Block& block) override {
    std::string events;
    if (block.kind == Kind::kCall) {
      const CallWords call = CallWordsOf(block);
      events = PartEvent(call.events, ".done", block,
                         {{"name", call.tool.name}, {call.key, call.value}});
    } else {
      events = TextEvent(".done", block, {{"text", block.text}});
      events += PartEvent(WordsOf(block).part_events, ".done", block,
                          {{"part", PartJson(block)}});
    }
    return events + ItemEvent("output_item.done", block);
  }

  std::string AnswerEnded(const Finish& finish) override {
    Conclude(finish);
    return ResponseEvent(response_["status"].get<std::string>());
  }

  void Conclude(const Finish& finish) {
    response_["status"] = WasCutShort(finish) ? "incomplete" : "completed";
    if (WasCutShort(finish)) {
      response_["incomplete_details"]["reason"] = "max_output_tokens";
    }
    response_["usage"] = UsageJson(finish);
  }

  // A call as the kind of tool that it is for has it.
  struct CallWords {
    ToolOrigin tool;
    const char* type = "function_call";
    const char* events = "function_call_arguments";
    const char* key = "arguments";
    std::string value;
  };

  CallWords CallWordsOf(const Block& block) const {
    const auto known = origins_.find(block.call.name);
    const ToolOrigin tool = known == origins_.end()
                                ? ToolOrigin{.name = block.call.name}
                                : known->second;
    if (!tool.custom) return {.tool = tool, .value = block.text};
    // If the model left `input` out, the tool gets what it did write.
    const Json arguments = ArgumentsOf(block.call);
    const std::string input =
        Field(arguments)["input"].Text().value_or(block.text);
    return {tool, "custom_tool_call", "custom_tool_call_input", "input",
            block.text.empty() ? "" : input};
  }

  const PartWords& WordsOf(const Block& block) const {
    return block.kind == Kind::kText ? kTextWords : thought_words_;
  }

  std::string ItemId(const Block& block) const {
    constexpr const char* kPrefixes[] = {"rs_", "msg_", "fc_"};
    return absl::StrCat(kPrefixes[static_cast<int>(block.kind)], item_stem_,
                        block.index);
  }

  Json PartJson(const Block& block) const {
    Json part = {{"type", WordsOf(block).type}, {"text", block.text}};
    if (block.kind == Kind::kText) part["annotations"] = Json::array();
    return part;
  }

  Json ItemJson(const Block& block) const {
    constexpr const char* kStatuses[] = {"in_progress", "completed",
                                         "incomplete"};
    Json item = {{"id", ItemId(block)},
                 {"status", kStatuses[static_cast<int>(block.state)]}};
    if (block.kind == Kind::kCall) {
      const CallWords call = CallWordsOf(block);
      item["type"] = call.type;
      item["call_id"] = block.call.id;
      item["name"] = call.tool.name;
      if (!call.tool.space.empty()) item["namespace"] = call.tool.space;
      item[call.key] = call.value;
      return item;
    }
    if (block.kind == Kind::kText) {
      item["type"] = "message";
      item["role"] = "assistant";
    } else {
      item["type"] = "reasoning";
      item["summary"] = Json::array();
    }
    Json& parts = item[WordsOf(block).list] = Json::array();
    if (!block.text.empty()) parts.push_back(PartJson(block));
    return item;
  }

  Json Snapshot() const {
    Json response = response_;
    for (const Block& block : blocks()) {
      response["output"].push_back(ItemJson(block));
    }
    return response;
  }

  std::string Event(absl::string_view name, const Json& fields) {
    Json event = {{"type", absl::StrCat("response.", name)},
                  {"sequence_number", events_++}};
    event.update(fields);
    return NamedEventOf(event);
  }

  std::string ResponseEvent(absl::string_view name) {
    return Event(name, {{"response", Snapshot()}});
  }

  std::string ItemEvent(absl::string_view name, const Block& block) {
    return Event(name,
                 {{"output_index", block.index}, {"item", ItemJson(block)}});
  }

  std::string PartEvent(absl::string_view stem, absl::string_view ending,
                        const Block& block, Json fields) {
    fields["item_id"] = ItemId(block);
    fields["output_index"] = block.index;
    if (block.kind != Kind::kCall) {
      fields[absl::StrCat(WordsOf(block).list, "_index")] = 0;
    }
    return Event(absl::StrCat(stem, ending), fields);
  }

  std::string TextEvent(absl::string_view ending, const Block& block,
                        Json fields) {
    if (block.kind == Kind::kText) fields["logprobs"] = Json::array();
    return PartEvent(WordsOf(block).text_events, ending, block,
                     std::move(fields));
  }

  Json response_;  // Without its items.
  const ToolOrigins origins_;
  const std::string item_stem_ = NewId("");
  PartWords thought_words_ = kThoughtWords;
  int events_ = 0;
};

}  // namespace

absl::Status Respond(const Call& call) {
  const Field body(call.body);
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  int max_tokens = -1;
  RETURN_IF_ERROR(body["max_output_tokens"].Read(max_tokens));
  if (max_tokens >= 0) request.max_tokens = max_tokens;
  ChatDraft draft;
  ToolOrigins origins;
  RETURN_IF_ERROR(RequestReader(body, draft, origins).Read());
  ResponseFormat format(call.body, ModelNameOf(call), std::move(origins));
  return draft.Answer(call, request, format);
}

absl::Status CountTokens(const Call& call) {
  const Field body(call.body);
  ChatDraft draft;
  ToolOrigins origins;
  RETURN_IF_ERROR(RequestReader(body, draft, origins).Read());
  ASSIGN_OR_RETURN(const int tokens, draft.CountTokens(call.service));
  call.Reply({{"object", "response.input_tokens"}, {"input_tokens", tokens}});
  return absl::OkStatus();
}

std::string FailedStream(const Json& body, const absl::Status& error) {
  const std::string model = Field(body)["model"].Text().value_or("");
  return ResponseFormat(body, model, {}).Failure(error);
}

}  // namespace motley::responses_dialect

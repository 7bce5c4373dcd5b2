#include "coordinator/api/anthropic_dialect.h"

#include <cstddef>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/request_options.h"
#include "coordinator/api/translation.h"

namespace motley::anthropic_dialect {
namespace {

// Some clients send a thought back only if it has a signature.
constexpr char kSignature[] = "unsigned";

// Claude Code begins its system prompt with a line of "key=value;" for billing.
// It changes with every request, so no prompt would ever be found in the cache.
absl::string_view WithoutBillingHeader(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "x-anthropic-billing-header:")) return text;
  while (true) {
    text = absl::StripLeadingAsciiWhitespace(text);
    const size_t end = text.find_first_of("; \n");
    if (end == absl::string_view::npos || text[end] != ';' ||
        !absl::StrContains(text.substr(0, end), '=')) {
      return text;
    }
    text.remove_prefix(end + 1);
  }
}

absl::Status ReadContent(const Field& content, ChatDraft& draft, Parts& out);

absl::Status ReadDocument(const Field& block, ChatDraft& draft, Parts& out) {
  for (const char* key : {"title", "context"}) {
    RETURN_IF_ERROR(ReadContent(block[key], draft, out));
  }
  const Field source = block["source"];
  if (source["type"].Is("text")) return ReadContent(source["data"], draft, out);
  if (source["type"].Is("content")) {
    return ReadContent(source["content"], draft, out);
  }
  out.emplace_back(kUnreadFileNote);
  return absl::OkStatus();
}

absl::Status ReadBlock(const Field& block, ChatDraft& draft, Parts& out) {
  ASSIGN_OR_RETURN(const std::string type, block["type"].Text());
  if (type == "document") return ReadDocument(block, draft, out);
  if (type == "text") {
    ASSIGN_OR_RETURN(out.emplace_back(), block["text"].Text());
  } else if (type == "image") {
    const Field source = block["source"];
    ASSIGN_OR_RETURN(
        out.emplace_back(),
        draft.AddImage(source[source["type"].Is("url") ? "url" : "data"]));
  } else if (type != "redacted_thinking") {
    // A search result or the like, which a model can read as it is.
    out.push_back(DumpJson(block.json()));
  }
  return absl::OkStatus();
}

// `content` is a string, a list of blocks, or null.
absl::Status ReadContent(const Field& content, ChatDraft& draft, Parts& out) {
  if (content.json().is_string()) return content.Read(out.emplace_back());
  if (content.given() && !content.json().is_array()) {
    return content.MustBe("a string or a list of blocks");
  }
  return content.ForEach(
      [&](const Field& block) { return ReadBlock(block, draft, out); });
}

absl::Status ReadAssistantBlock(const Field& block, ChatDraft& draft,
                                Parts& text) {
  if (block["type"].Is("thinking")) {
    ASSIGN_OR_RETURN(const std::string thought, block["thinking"].Text());
    draft.AddReasoning(thought);
    return absl::OkStatus();
  }
  if (!block["type"].Is("tool_use")) return ReadBlock(block, draft, text);
  ASSIGN_OR_RETURN(const std::string name, block["name"].Text());
  draft.AddCall(block["id"].json(), name, block["input"].json());
  return absl::OkStatus();
}

absl::Status ReadToolResult(const Field& block, ChatDraft& draft) {
  bool failed = false;
  RETURN_IF_ERROR(block["is_error"].Read(failed));
  ASSIGN_OR_RETURN(const std::string id, block["tool_use_id"].Text());
  Parts content;
  if (failed) content.emplace_back("The call failed.");
  RETURN_IF_ERROR(ReadContent(block["content"], draft, content));
  draft.AddMessage("tool", content)["tool_call_id"] = id;
  return absl::OkStatus();
}

// Results of calls become messages of their own, before the rest.
absl::Status ReadMessage(const Field& message, ChatDraft& draft) {
  ASSIGN_OR_RETURN(const std::string role, message["role"].Text());
  const Field content = message["content"];
  Parts parts;
  bool has_results = false;
  if (content.json().is_array()) {
    RETURN_IF_ERROR(content.ForEach([&](const Field& block) {
      if (role == "assistant") return ReadAssistantBlock(block, draft, parts);
      if (!block["type"].Is("tool_result")) {
        return ReadBlock(block, draft, parts);
      }
      has_results = true;
      return ReadToolResult(block, draft);
    }));
  } else if (content.given() || role == "assistant") {
    RETURN_IF_ERROR(ReadContent(content, draft, parts));
  } else {
    return content.MustBe("a string or a list of blocks");
  }
  if (role == "assistant") {
    draft.AddText(parts);
  } else if (!parts.empty() || !has_results) {
    draft.AddMessage(role, parts);
  }
  return absl::OkStatus();
}

absl::Status ReadSystem(const Field& system, ChatDraft& draft) {
  Parts parts;
  RETURN_IF_ERROR(ReadContent(system, draft, parts));
  for (std::string& part : parts) {
    part = std::string(WithoutBillingHeader(part));
  }
  std::erase(parts, "");
  if (!parts.empty()) draft.AddMessage("system", parts);
  return absl::OkStatus();
}

// A tool with a type of its own is one that only Anthropic's models know.
absl::Status ReadTool(const Field& tool, ChatDraft& draft) {
  if (tool["type"].given() && !tool["type"].Is("custom")) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string name, tool["name"].Text());
  RETURN_IF_ERROR(tool["input_schema"].CheckObject());
  draft.AddTool(name, tool["description"].json(), tool["input_schema"].json());
  return absl::OkStatus();
}

absl::Status ReadToolChoice(const Field& choice, ChatDraft& draft) {
  if (!choice.given()) return absl::OkStatus();
  RETURN_IF_ERROR(choice.CheckObject());
  bool one_call = false;
  RETURN_IF_ERROR(choice["disable_parallel_tool_use"].Read(one_call));
  if (one_call) draft.Set("parallel_tool_calls", false);
  const Field type = choice["type"];
  if (type.Is("tool")) {
    ASSIGN_OR_RETURN(const std::string name, choice["name"].Text());
    draft.RequireTool(name);
  } else if (type.Is("any") || type.Is("none")) {
    draft.Set("tool_choice", type.Is("any") ? "required" : "none");
  } else if (!type.Is("auto")) {
    return type.MustBe(R"("auto", "any", "tool" or "none")");
  }
  return absl::OkStatus();
}

// Any other type, such as "adaptive", leaves the choice to the server.
absl::Status ReadThinking(const Field& thinking, ChatDraft& draft) {
  RETURN_IF_ERROR(thinking.CheckObject());
  if (thinking["type"].Is("disabled")) draft.SetThinking(false);
  if (!thinking["type"].Is("enabled")) return absl::OkStatus();
  draft.SetThinking(true);
  int budget = -1;
  RETURN_IF_ERROR(thinking["budget_tokens"].Read(budget));
  if (budget >= 0) draft.Set("reasoning_budget_tokens", budget);
  return absl::OkStatus();
}

absl::Status ReadFormat(const Field& format, ChatDraft& draft) {
  if (!format.given()) return absl::OkStatus();
  const Field schema = format["schema"];
  if (!schema.json().is_object()) return schema.MustBe("a JSON Schema");
  draft.SetSchema(schema.json());
  return absl::OkStatus();
}

absl::Status ReadChat(const Field& body, ChatDraft& draft) {
  const Field messages = body["messages"];
  if (messages.json().empty()) {
    return messages.MustBe("a list of at least one message");
  }
  RETURN_IF_ERROR(ReadSystem(body["system"], draft));
  RETURN_IF_ERROR(messages.ForEach(
      [&](const Field& message) { return ReadMessage(message, draft); }));
  RETURN_IF_ERROR(body["tools"].ForEach(
      [&](const Field& tool) { return ReadTool(tool, draft); }));
  RETURN_IF_ERROR(ReadToolChoice(body["tool_choice"], draft));
  RETURN_IF_ERROR(draft.ReadTemplateVariables(body));
  RETURN_IF_ERROR(ReadThinking(body["thinking"], draft));
  RETURN_IF_ERROR(ReadFormat(body["output_format"], draft));
  return ReadFormat(body["output_config"]["format"], draft);
}

Json UsageJson(const Finish& finish) {
  return {{"input_tokens", finish.prompt_tokens - finish.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", finish.cached_tokens},
          {"output_tokens", finish.generated_tokens}};
}

Json StopJson(const Finish& finish) {
  Json json = {{"stop_reason", "end_turn"}, {"stop_sequence", nullptr}};
  if (WasCutShort(finish)) {
    json["stop_reason"] = "max_tokens";
  } else if (finish.calls > 0) {
    json["stop_reason"] = "tool_use";
  } else if (finish.reason == FinishReason::kStopString) {
    json["stop_reason"] = "stop_sequence";
    json["stop_sequence"] = finish.stop;
  }
  return json;
}

class MessageFormat final : public BlockFormat {
 public:
  MessageFormat(const Call& call, const Request& request)
      : model_(ModelNameOf(call)), request_(request) {}

  // How much the cache holds is not yet known. The last usage replaces this.
  std::string Opening() override {
    const Finish start = {.prompt_tokens =
                              static_cast<int>(request_.prompt.size())};
    return NamedEventOf(
        {{"type", "message_start"}, {"message", Message(start)}});
  }

  std::string Failure(const absl::Status& error) override {
    return NamedEventOf(ErrorJson(error, Protocol::kAnthropic));
  }

  std::string KeepAlive() override { return NamedEventOf({{"type", "ping"}}); }

 private:
  static Json BlockJson(const Block& block) {
    const bool ended = block.state != State::kOpen;
    if (block.kind == Kind::kText) {
      return {{"type", "text"}, {"text", block.text}};
    }
    if (block.kind == Kind::kReasoning) {
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", ended ? kSignature : ""}};
    }
    return {{"type", "tool_use"},
            {"id", block.call.id},
            {"name", block.call.name},
            {"input", ended ? ArgumentsOf(block.call) : Json::object()}};
  }

  static std::string DeltaEvent(const Block& block, const char* type,
                                const char* key, const std::string& text) {
    return NamedEventOf({{"type", "content_block_delta"},
                         {"index", block.index},
                         {"delta", {{"type", type}, {key, text}}}});
  }

  Json Message(const Finish& finish) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_},
            {"content", Json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", UsageJson(finish)}};
  }

  Json Reply(const Finish& finish) override {
    Json message = Message(finish);
    for (const Block& block : blocks()) {
      message["content"].push_back(BlockJson(block));
    }
    message.update(StopJson(finish));
    return message;
  }

  std::string BlockBegan(const Block& block) override {
    return NamedEventOf({{"type", "content_block_start"},
                         {"index", block.index},
                         {"content_block", BlockJson(block)}});
  }

  std::string BlockGrew(const Block& block, const std::string& text) override {
    if (block.kind == Kind::kCall) {
      return DeltaEvent(block, "input_json_delta", "partial_json", text);
    }
    return block.kind == Kind::kText
               ? DeltaEvent(block, "text_delta", "text", text)
               : DeltaEvent(block, "thinking_delta", "thinking", text);
  }

  std::string BlockEnded(const Block& block) override {
    std::string events;
    if (block.kind == Kind::kReasoning) {
      events = DeltaEvent(block, "signature_delta", "signature", kSignature);
    }
    return events + NamedEventOf({{"type", "content_block_stop"},
                                  {"index", block.index}});
  }

  std::string AnswerEnded(const Finish& finish) override {
    return NamedEventOf({{"type", "message_delta"},
                         {"delta", StopJson(finish)},
                         {"usage", UsageJson(finish)}}) +
           NamedEventOf({{"type", "message_stop"}});
  }

  const std::string id_ = NewId("msg_");
  const std::string model_;
  const Request& request_;
};

}  // namespace

absl::Status Messages(const Call& call) {
  const Field body(call.body);
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  RETURN_IF_ERROR(body["stop_sequences"].ForEach([&](const Field& stop) {
    return stop.Read(request.stops.emplace_back());
  }));
  ChatDraft draft;
  RETURN_IF_ERROR(ReadChat(body, draft));
  MessageFormat format(call, request);
  return draft.Answer(call, request, format);
}

absl::Status CountTokens(const Call& call) {
  ChatDraft draft;
  RETURN_IF_ERROR(ReadChat(Field(call.body), draft));
  ASSIGN_OR_RETURN(const int tokens, draft.CountTokens(call.service));
  call.Reply({{"input_tokens", tokens}});
  return absl::OkStatus();
}

}  // namespace motley::anthropic_dialect

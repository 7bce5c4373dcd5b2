#include "coordinator/api/conversation.h"

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/chat/grammar/json_schema.h"

namespace motley {
namespace {

// Empty unless the field is a string.
absl::string_view TextIn(const Json& object, const char* key) {
  const Json* value = FindField(object, key);
  if (value == nullptr || !value->is_string()) return "";
  return value->get_ref<const std::string&>();
}

// The first of these fields that has any text.
absl::string_view TextIn(const Json& object,
                         std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const absl::string_view text = TextIn(object, key);
    if (!text.empty()) return text;
  }
  return "";
}

// Some clients leave out the object called `key`, and put its fields outside.
const Json& Inside(const Json& outer, const char* key) {
  const Json* inner = FindField(outer, key);
  return inner != nullptr && inner->is_object() ? *inner : outer;
}
const Json& Inside(Json&& outer, const char* key) = delete;

Json WithoutNulls(const Json& object) {
  Json kept = Json::object();
  auto& fields = kept.get_ref<Json::object_t&>();
  fields.reserve(object.size());
  for (const auto& field : object.get_ref<const Json::object_t&>()) {
    if (!field.second.is_null()) fields.push_back(field);
  }
  return kept;
}

// Returns the image's mark. Some clients leave out the object around `url`.
absl::StatusOr<std::string> ReadImagePart(const Json& part,
                                          const std::string& name,
                                          Attachments& images) {
  const Json* url = FindField(part, "image_url");
  if (url != nullptr && url->is_object()) url = FindField(*url, "url");
  if (url == nullptr || !url->is_string()) {
    return WrongValue(name + ".image_url.url", "a data URL",
                      url == nullptr ? Json() : *url);
  }
  return images.AddInline(url->get_ref<const std::string&>(), name);
}

bool IsTextType(absl::string_view type) {
  return type == "text" || type == "input_text" || type == "output_text";
}

absl::StatusOr<std::string> ReadPart(const Json& part, const std::string& name,
                                     Attachments& images) {
  if (part.is_string()) return part.get<std::string>();
  const absl::string_view type = TextIn(part, "type");
  if (type == "image_url") return ReadImagePart(part, name, images);
  if (type == "refusal") return std::string(TextIn(part, "refusal"));
  if (!type.empty() && !IsTextType(type)) {
    return WrongValue(name + ".type", R"("text" or "image_url")", part["type"]);
  }
  const Json* text = FindField(part, "text");
  if (text == nullptr || !text->is_string()) {
    return WrongValue(name, R"({"type": "text", "text": a string})", part);
  }
  return text->get<std::string>();
}

// Adds any parts that are thoughts to `reasoning`.
absl::StatusOr<std::string> ReadContent(const Json& content,
                                        const std::string& name,
                                        Attachments& images,
                                        std::string& reasoning) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) {
    return WrongValue(name, "a string or a list of parts", content);
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < content.size(); ++i) {
    const Json& part = content[i];
    const absl::string_view type = TextIn(part, "type");
    if (type == "thinking" || type == "reasoning") {
      absl::StrAppend(&reasoning, TextIn(part, {"thinking", "text"}));
    } else {
      ASSIGN_OR_RETURN(parts.emplace_back(),
                       ReadPart(part, absl::StrCat(name, "[", i, "]"), images));
    }
  }
  return images.Join(parts);
}

// Whether a tool's result was sent as the tool gave it, and not as parts.
bool IsData(const Json& content) {
  if (!content.is_array()) return !content.is_string();
  bool all_text = true;
  for (const Json& part : content) {
    const absl::string_view type = TextIn(part, "type");
    if (type == "image_url") return false;
    const Json* text = FindField(part, "text");
    all_text &= text != nullptr && text->is_string() &&
                (IsTextType(type) || part.size() == 1);
  }
  return !all_text;
}

// OpenAI sends an object as JSON inside a string. Templates need an object, so
// anything else that a model once wrote there is put into one.
Json ReadArguments(const Json* given) {
  if (given == nullptr) return Json::object();
  if (given->is_object()) return *given;
  if (given->is_string()) {
    const auto& text = given->get_ref<const std::string&>();
    const absl::string_view bare = absl::StripAsciiWhitespace(text);
    if (bare.empty() || bare == "null") return Json::object();
    absl::StatusOr<Json> arguments = ParseJsonObject(text, "`arguments`");
    if (arguments.ok()) return *std::move(arguments);
  }
  return Json{{"arguments", *given}};
}

absl::StatusOr<Json> ReadCall(const Json& given, const std::string& name) {
  if (!given.is_object()) return WrongValue(name, "an object", given);
  const Json& function = Inside(Inside(given, "function"), "custom");
  const Json* arguments = FindField(function, "arguments");
  if (arguments == nullptr) arguments = FindField(function, "input");
  Json call = Json::object();
  if (const Json* id = FindField(given, "id")) call["id"] = *id;
  call["type"] = "function";
  call["function"]["name"] = std::string(TextIn(function, "name"));
  call["function"]["arguments"] = ReadArguments(arguments);
  return call;
}

absl::StatusOr<Json> ReadCalls(const Json& message, const std::string& name) {
  Json calls = Json::array();
  if (const Json* given = FindField(message, "tool_calls")) {
    if (!given->is_array()) {
      return WrongValue(name + ".tool_calls", "a list", *given);
    }
    for (const Json& each : *given) {
      const std::string place =
          absl::StrCat(name, ".tool_calls[", calls.size(), "]");
      ASSIGN_OR_RETURN(calls.emplace_back(), ReadCall(each, place));
    }
  }
  const Json* older = FindField(message, "function_call");
  if (older != nullptr && calls.empty()) {
    ASSIGN_OR_RETURN(calls.emplace_back(),
                     ReadCall(*older, name + ".function_call"));
  }
  return calls;
}

std::string UsualRole(absl::string_view role) {
  const std::string lower = absl::AsciiStrToLower(role);
  if (lower == "system" || lower == "developer") return "system";
  if (lower == "assistant" || lower == "model") return "assistant";
  if (lower == "tool" || lower == "function") return "tool";
  return lower == "user" ? lower : std::string(role);
}

absl::StatusOr<Json> ReadMessage(const Json& given, const std::string& name,
                                 Attachments& images) {
  if (!given.is_object()) return WrongValue(name, "an object", given);
  Json message = WithoutNulls(given);
  const std::string role = UsualRole(TextIn(given, "role"));
  if (role.empty()) {
    return WrongValue(name + ".role", R"(a name such as "user")",
                      message["role"]);
  }
  message["role"] = role;

  std::string reasoning;
  const Json* content = FindField(given, "content");
  if (content == nullptr) {
    if (role != "assistant" && role != "tool") {
      return WrongValue(name + ".content", "a string", nullptr);
    }
    message["content"] = std::string(TextIn(given, "refusal"));
  } else if (role == "tool" && IsData(*content)) {
    message["content"] = DumpJson(*content);
  } else {
    ASSIGN_OR_RETURN(
        message["content"],
        ReadContent(*content, name + ".content", images, reasoning));
  }

  if (reasoning.empty()) {
    reasoning = std::string(TextIn(given, {"reasoning_content", "reasoning"}));
  }
  if (!reasoning.empty() || message.contains("reasoning_content")) {
    message["reasoning_content"] = std::move(reasoning);
  }

  ASSIGN_OR_RETURN(Json calls, ReadCalls(given, name));
  message.erase("function_call");
  if (calls.empty()) {
    message.erase("tool_calls");
  } else {
    message["tool_calls"] = std::move(calls);
  }
  return message;
}

absl::StatusOr<Json> ReadMessages(const Json& body,
                                  const RequestDefaults& defaults,
                                  Attachments& images) {
  const Json* given = FindField(body, "messages");
  if (given == nullptr) {
    return absl::InvalidArgumentError(
        "`messages` is missing. Send a list of at least one message.");
  }
  if (!given->is_array() || given->empty()) {
    return WrongValue("messages", "a list of at least one message", *given);
  }
  Json messages = Json::array();
  for (const Json& entry : *given) {
    const std::string name = absl::StrCat("messages[", messages.size(), "]");
    ASSIGN_OR_RETURN(messages.emplace_back(), ReadMessage(entry, name, images));
  }

  const bool has_system = messages.front()["role"] == "system";
  auto place = messages.begin() + (has_system ? 1 : 0);
  const auto insert = [&](const std::string& role, const std::string& content) {
    place =
        messages.insert(place, Json{{"role", role}, {"content", content}}) + 1;
  };
  if (!has_system && !defaults.system.empty()) {
    insert("system", defaults.system);
  }
  for (const auto& [role, content] : defaults.opening) insert(role, content);
  return messages;
}

struct ToolChoice {
  bool none = false;
  bool required = false;
  std::string name;
  std::optional<absl::flat_hash_set<std::string>> allowed;
};

absl::StatusOr<ToolChoice> ReadToolChoice(const Json& body) {
  ToolChoice choice;
  const Json* given = FindField(body, "tool_choice");
  if (given == nullptr) return choice;
  std::string mode = given->is_string() ? given->get<std::string>()
                                        : std::string(TextIn(*given, "type"));
  if (mode == "allowed_tools") {
    const Json& subset = Inside(*given, "allowed_tools");
    mode = std::string(TextIn(subset, "mode"));
    if (const Json* tools = FindField(subset, "tools")) {
      choice.allowed.emplace();
      for (const Json& tool : *tools) {
        choice.allowed->emplace(TextIn(Inside(tool, "function"), "name"));
      }
    }
  }
  choice.name = std::string(TextIn(Inside(*given, "function"), "name"));
  choice.none = mode == "none";
  choice.required = mode == "required" || mode == "any" || !choice.name.empty();
  if (choice.none || choice.required || mode == "auto") return choice;
  return WrongValue("tool_choice",
                    R"("auto", "none", "required" or {"type": "function", )"
                    R"("function": {"name": a string}})",
                    *given);
}

absl::Status AddTool(const Json& given, const std::string& place,
                     const ToolChoice& choice, Conversation& out) {
  // Nothing here could run a hosted tool, such as a web search.
  const absl::string_view type = TextIn(given, "type");
  if (!type.empty() && type != "function") return absl::OkStatus();
  const Json& function = Inside(given, "function");
  std::string name(TextIn(function, "name"));
  if (name.empty()) {
    return WrongValue(place, "a function with a `name`", given);
  }
  if (choice.allowed && !choice.allowed->contains(name)) {
    return absl::OkStatus();
  }
  Json tool = {{"type", "function"}};
  if (&function != &given) tool = WithoutNulls(given);
  tool["function"] = WithoutNulls(function);
  out.variables["tools"].push_back(std::move(tool));
  const Json* schema = FindField(function, "parameters");
  out.rules.tools.push_back(Tool::FromSchema(
      std::move(name), schema == nullptr ? "{}" : DumpJson(*schema)));
  return absl::OkStatus();
}

absl::Status ReadTools(const Json& body, Conversation& out) {
  ASSIGN_OR_RETURN(const ToolChoice choice, ReadToolChoice(body));
  const Json* tools = FindField(body, "tools");
  if (tools != nullptr && !choice.none) {
    if (!tools->is_array()) return WrongValue("tools", "a list", *tools);
    out.variables.erase("tools");
    for (size_t i = 0; i < tools->size(); ++i) {
      RETURN_IF_ERROR(
          AddTool((*tools)[i], absl::StrCat("tools[", i, "]"), choice, out));
    }
  }
  ReplyRules& rules = out.rules;
  rules.call_required = choice.required && !choice.none;
  rules.required_tool = choice.name;
  if (rules.call_required && rules.tools.empty()) {
    return absl::InvalidArgumentError(
        "`tool_choice` requires a call, but `tools` has no function. Send one, "
        "or leave `tool_choice` out.");
  }
  if (rules.call_required && !choice.name.empty() &&
      rules.FindTool(choice.name) == nullptr) {
    return WrongValue("tool_choice.function.name", "the name of one of `tools`",
                      choice.name);
  }
  return ReadField(body, "parallel_tool_calls", rules.parallel_calls);
}

// Sets a variable, unless something that counts for more has.
void Suggest(const std::string& name, const Json& value, Json& variables) {
  if (FindField(variables, name.c_str()) == nullptr) variables[name] = value;
}

absl::StatusOr<Json> ReadVariables(const Json& body,
                                   const RequestDefaults& defaults) {
  Json variables = Json::object();
  if (const Json* given = FindField(body, "chat_template_kwargs")) {
    if (!given->is_object()) {
      return WrongValue("chat_template_kwargs", "an object", *given);
    }
    variables = *given;
  }
  if (const Json* value = FindField(body, "add_generation_prompt")) {
    bool add = true;
    RETURN_IF_ERROR(ReadValue(*value, "add_generation_prompt", add));
    variables["add_generation_prompt"] = add;
  }

  std::string effort;
  if (const Json* reasoning = FindField(body, "reasoning")) {
    effort = std::string(TextIn(*reasoning, "effort"));
  }
  RETURN_IF_ERROR(ReadField(body, "reasoning_effort", effort));
  if (effort == "none") Suggest("enable_thinking", false, variables);
  if (!effort.empty()) Suggest("reasoning_effort", effort, variables);
  if (defaults.thinking) {
    Suggest("enable_thinking", *defaults.thinking, variables);
  }
  if (!defaults.template_variables.empty()) {
    ASSIGN_OR_RETURN(
        const Json usual,
        ParseJsonObject(defaults.template_variables, "--chat-template-kwargs"));
    for (auto each = usual.begin(); each != usual.end(); ++each) {
      Suggest(each.key(), *each, variables);
    }
  }
  // Agents always name an effort, so that does not undo `--reasoning off`.
  if (!effort.empty()) Suggest("enable_thinking", true, variables);
  return variables;
}

absl::Status ReadThoughtRules(const Json& body, const RequestDefaults& defaults,
                              ReplyRules& rules) {
  int budget = -1;
  for (const char* key : {"reasoning_budget", "thinking_budget_tokens",
                          "reasoning_budget_tokens"}) {
    RETURN_IF_ERROR(ReadField(body, key, budget));
  }
  if (budget < 0) budget = defaults.reasoning_budget.value_or(-1);
  if (budget >= 0) rules.thought_budget = budget;

  std::string format = defaults.thoughts_in_text ? "none" : "auto";
  RETURN_IF_ERROR(ReadField(body, "reasoning_format", format));
  rules.thoughts_in_text = format == "none";
  if (format == "none" || format == "auto" || format == "deepseek" ||
      format == "deepseek-legacy") {
    return absl::OkStatus();
  }
  return WrongValue("reasoning_format", R"("auto" or "none")", format);
}

}  // namespace

absl::StatusOr<Conversation> ReadConversation(const Json& body,
                                              const RequestDefaults& defaults,
                                              Attachments& images) {
  Conversation conversation;
  ASSIGN_OR_RETURN(conversation.variables, ReadVariables(body, defaults));
  RETURN_IF_ERROR(ReadTools(body, conversation));
  RETURN_IF_ERROR(ReadThoughtRules(body, defaults, conversation.rules));
  ASSIGN_OR_RETURN(conversation.variables["messages"],
                   ReadMessages(body, defaults, images));
  return conversation;
}

absl::Status ReadResponseFormat(const Json& body, std::string& schema) {
  const Json* format = FindField(body, "response_format");
  if (format == nullptr || format->empty()) return absl::OkStatus();
  const absl::string_view type = TextIn(*format, "type");
  if (type == "text") return absl::OkStatus();
  if (type != "json_object" && type != "json_schema") {
    return WrongValue("response_format",
                      R"({"type": "text", "json_object" or "json_schema"})",
                      *format);
  }
  const Json* given = FindField(Inside(*format, "json_schema"), "schema");
  if (given != nullptr && (type == "json_schema" || !given->empty())) {
    schema = DumpJson(*given);
  } else if (schema.empty()) {
    schema = std::string(kAnyObjectSchema);
  }
  return absl::OkStatus();
}

}  // namespace motley

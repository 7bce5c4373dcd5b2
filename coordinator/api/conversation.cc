#include "coordinator/api/conversation.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace motley {
namespace {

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
  Attachments::File file = {.name = absl::StrCat("`", name, "`")};
  ASSIGN_OR_RETURN(
      file.bytes,
      ReadInlineFile(url->get_ref<const std::string&>(), file.name));
  return images.Add(std::move(file));
}

absl::StatusOr<std::string> ReadPart(const Json& part, const std::string& name,
                                     Attachments& images) {
  const Json* type = FindField(part, "type");
  if (type != nullptr && *type == "image_url") {
    return ReadImagePart(part, name, images);
  }
  if (type != nullptr && *type != "text") {
    return WrongValue(name + ".type", R"("text" or "image_url")", *type);
  }
  const Json* text = FindField(part, "text");
  if (text == nullptr || !text->is_string()) {
    return WrongValue(name, R"({"type": "text", "text": a string})", part);
  }
  return text->get<std::string>();
}

absl::StatusOr<std::string> ReadContent(const Json& content,
                                        const std::string& name,
                                        Attachments& images) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) {
    return WrongValue(name, "a string or a list of parts", content);
  }
  std::vector<std::string> parts;
  for (const Json& part : content) {
    const std::string part_name = absl::StrCat(name, "[", parts.size(), "]");
    ASSIGN_OR_RETURN(parts.emplace_back(), ReadPart(part, part_name, images));
  }
  return images.Join(parts);
}

// OpenAI sends a call's arguments as JSON inside a string. If a model wrote
// something else there, it stays as it is.
void UnpackArguments(Json& call) {
  const Json* function = FindField(call, "function");
  const Json* text =
      function == nullptr ? nullptr : FindField(*function, "arguments");
  if (text == nullptr || !text->is_string()) return;
  absl::StatusOr<Json> arguments =
      ParseJsonObject(text->get_ref<const std::string&>(), "`arguments`");
  if (arguments.ok()) call["function"]["arguments"] = *std::move(arguments);
}

absl::StatusOr<Json> ReadMessage(const Json& given, const std::string& name,
                                 Attachments& images) {
  if (!given.is_object()) return WrongValue(name, "an object", given);
  Json message = Json::object();
  for (auto field = given.begin(); field != given.end(); ++field) {
    if (!field->is_null()) message[field.key()] = *field;
  }

  Json& role = message["role"];
  if (!role.is_string() || role.get_ref<const std::string&>().empty()) {
    return WrongValue(name + ".role", R"(a name such as "user")", role);
  }
  if (role == "developer") role = "system";

  if (const Json* content = FindField(given, "content")) {
    ASSIGN_OR_RETURN(message["content"],
                     ReadContent(*content, name + ".content", images));
  } else if (role == "assistant" || role == "tool") {
    message["content"] = "";
  } else {
    return WrongValue(name + ".content", "a string", nullptr);
  }

  if (const Json* calls = FindField(given, "tool_calls")) {
    if (!calls->is_array()) {
      return WrongValue(name + ".tool_calls", "a list", *calls);
    }
    for (Json& call : message["tool_calls"]) UnpackArguments(call);
  }
  return message;
}

absl::Status AddTools(const Json& body, Json& variables) {
  const Json* choice = FindField(body, "tool_choice");
  if (choice != nullptr && *choice == "none") return absl::OkStatus();
  if (choice != nullptr && *choice != "auto") {
    return WrongValue("tool_choice",
                      R"("auto" or "none", since a call cannot be forced)",
                      *choice);
  }
  if (const Json* tools = FindField(body, "tools")) {
    if (!tools->is_array()) return WrongValue("tools", "a list", *tools);
    if (!tools->empty()) variables["tools"] = *tools;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ReadConversation(const Json& body, Attachments& images) {
  Json variables = Json::object();
  if (const Json* extra = FindField(body, "chat_template_kwargs")) {
    if (!extra->is_object()) {
      return WrongValue("chat_template_kwargs", "an object", *extra);
    }
    variables = *extra;
  }
  RETURN_IF_ERROR(AddTools(body, variables));
  if (const Json* value = FindField(body, "add_generation_prompt")) {
    bool add = true;
    RETURN_IF_ERROR(ReadValue(*value, "add_generation_prompt", add));
    variables["add_generation_prompt"] = add;
  }

  const Json* given = FindField(body, "messages");
  if (given == nullptr) {
    return absl::InvalidArgumentError(
        "`messages` is missing. Send a list of at least one message.");
  }
  if (!given->is_array() || given->empty()) {
    return WrongValue("messages", "a list of at least one message", *given);
  }
  Json& messages = variables["messages"] = Json::array();
  for (const Json& entry : *given) {
    ASSIGN_OR_RETURN(
        Json message,
        ReadMessage(entry, absl::StrCat("messages[", messages.size(), "]"),
                    images));
    messages.push_back(std::move(message));
  }
  return variables;
}

}  // namespace motley

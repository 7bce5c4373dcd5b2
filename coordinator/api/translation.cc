#include "coordinator/api/translation.h"

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace motley {
namespace {

void AppendLine(absl::string_view text, Json& field) {
  if (field.is_null()) field = "";
  auto& lines = field.get_ref<std::string&>();
  absl::StrAppend(&lines, lines.empty() || text.empty() ? "" : "\n", text);
}

}  // namespace

Field Field::operator[](const char* key) const {
  static const Json absent;
  const Json* value = FindField(*value_, key);
  return {value == nullptr ? absent : *value,
          absl::StrCat(name_, name_.empty() ? "" : ".", key)};
}

bool Field::Is(absl::string_view text) const {
  return value_->is_string() && value_->get_ref<const std::string&>() == text;
}

absl::Status Field::MustBe(absl::string_view wanted) const {
  if (given()) return WrongValue(name_, wanted, *value_);
  return absl::InvalidArgumentError(
      absl::StrCat("`", name_, "` is missing. Send ", wanted, "."));
}

absl::Status Field::ForEach(
    absl::FunctionRef<absl::Status(const Field&)> visit) const {
  if (given() && !value_->is_array()) return MustBe("a list");
  for (size_t i = 0; i < value_->size(); ++i) {
    RETURN_IF_ERROR(visit({(*value_)[i], absl::StrCat(name_, "[", i, "]")}));
  }
  return absl::OkStatus();
}

absl::Status Field::CheckObject() const {
  return !given() || value_->is_object() ? absl::OkStatus()
                                         : MustBe("an object");
}

absl::StatusOr<std::string> Field::Text() const {
  if (!value_->is_string()) return MustBe("a string");
  return value_->get<std::string>();
}

absl::StatusOr<std::string> ChatDraft::AddImage(const Field& file) {
  if (!file.json().is_string()) return file.MustBe("an image in base64");
  return images_.AddInline(file.json().get_ref<const std::string&>(),
                           file.name());
}

Json& ChatDraft::AddMessage(absl::string_view role, const Parts& content) {
  Json& message = chat_["messages"].emplace_back();
  message["role"] = std::string(role);
  message["content"] = images_.Join(content);
  return message;
}

Json& ChatDraft::AssistantTurn() {
  Json& messages = chat_["messages"];
  return !messages.empty() && messages.back()["role"] == "assistant"
             ? messages.back()
             : AddMessage("assistant", {});
}

void ChatDraft::AddText(const Parts& content) {
  AppendLine(images_.Join(content), AssistantTurn()["content"]);
}

void ChatDraft::AddReasoning(absl::string_view text) {
  if (!text.empty()) AppendLine(text, AssistantTurn()["reasoning_content"]);
}

void ChatDraft::AddCall(const Json& id, const std::string& name,
                        const Json& arguments) {
  Json& call = AssistantTurn()["tool_calls"].emplace_back();
  if (!id.is_null()) call["id"] = id;
  call["type"] = "function";
  call["function"]["name"] = name;
  call["function"]["arguments"] =
      arguments.is_null() ? Json::object() : arguments;
}

void ChatDraft::AddTool(const std::string& name, const Json& description,
                        const Json& parameters) {
  Json& tool = chat_["tools"].emplace_back();
  tool["type"] = "function";
  Json& function = tool["function"];
  function["name"] = name;
  if (!description.is_null()) function["description"] = description;
  if (!parameters.is_null()) function["parameters"] = parameters;
}

void ChatDraft::RequireTool(const std::string& name) {
  chat_["tool_choice"] = {{"type", "function"}, {"function", {{"name", name}}}};
}

absl::Status ChatDraft::ReadTemplateVariables(const Field& body) {
  const Field variables = body["chat_template_kwargs"];
  RETURN_IF_ERROR(variables.CheckObject());
  Set("chat_template_kwargs", variables.json());
  return absl::OkStatus();
}

void ChatDraft::SetThinking(bool on) {
  chat_["chat_template_kwargs"]["enable_thinking"] = on;
}

void ChatDraft::SetSchema(const Json& schema) {
  Json& format = chat_["response_format"];
  format["type"] = schema.is_null() ? "json_object" : "json_schema";
  if (!schema.is_null()) format["json_schema"]["schema"] = schema;
}

void ChatDraft::Set(const char* key, const Json& value) {
  if (!value.is_null()) chat_[key] = value;
}

absl::StatusOr<int> ChatDraft::CountTokens(const Service& service) {
  return service.CountChatTokens(chat_, std::move(images_));
}

absl::Status ChatDraft::MoveTo(const Call& call, Request& request) {
  return call.SetChat(chat_, request, std::move(images_));
}

absl::Status ChatDraft::Answer(const Call& call, Request& request,
                               AnswerFormat& format) {
  return motley::Answer(call, request, format, [&](const Call& live) {
    return MoveTo(live, request);
  });
}

Json BlockFormat::Whole(absl::Span<const Delta> deltas, const Finish& finish) {
  streams_ = false;
  for (const Delta& delta : deltas) Next(delta);
  EndBlock(WasCutShort(finish) ? State::kCutShort : State::kWhole);
  return Reply(finish);
}

std::string BlockFormat::Next(const Delta& delta) {
  std::string events = Extend(Kind::kReasoning, delta.reasoning);
  events += Extend(Kind::kText, delta.text);
  if (delta.call) {
    events += Extend(Kind::kCall, delta.call->arguments, *delta.call);
    events += EndBlock(State::kWhole);
  }
  return events;
}

std::string BlockFormat::Closing(const Finish& finish) {
  const std::string events =
      EndBlock(WasCutShort(finish) ? State::kCutShort : State::kWhole);
  return events + AnswerEnded(finish);
}

std::string BlockFormat::Extend(Kind kind, const std::string& text,
                                const ToolCall& call) {
  if (text.empty()) return "";
  std::string events;
  if (blocks_.empty() || blocks_.back().kind != kind ||
      blocks_.back().state != State::kOpen) {
    events = EndBlock(State::kWhole);
    blocks_.push_back({.index = static_cast<int>(blocks_.size()),
                       .kind = kind,
                       .call = call});
    if (streams_) events += BlockBegan(blocks_.back());
  }
  blocks_.back().text += text;
  if (streams_) events += BlockGrew(blocks_.back(), text);
  return events;
}

std::string BlockFormat::EndBlock(State state) {
  if (blocks_.empty() || blocks_.back().state != State::kOpen) return "";
  blocks_.back().state = state;
  return streams_ ? BlockEnded(blocks_.back()) : "";
}

std::string ModelNameOf(const Call& call) {
  const Json* name = FindField(call.body, "model");
  return name != nullptr && name->is_string() ? name->get<std::string>()
                                              : call.service.name();
}

Json ArgumentsOf(const ToolCall& call) {
  return ParseJsonObject(call.arguments, "A call").value_or(Json::object());
}

}  // namespace motley

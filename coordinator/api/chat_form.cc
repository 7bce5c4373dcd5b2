#include "coordinator/api/chat_form.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/attachments.h"

namespace motley {
namespace {

constexpr char kProbedTool[] = "probed_tool";

// A conversation in which every text is a number of its own, which a template's
// filters leave alone.
class Trial {
 public:
  // `turns` has a letter for each message: System, User, Assistant, Other role,
  // a Reasoned answer, a Call, a Worded call, a Double call, a Tool's result.
  Trial(absl::string_view turns, bool offer_tools) {
    if (offer_tools) {
      Json function = Json::parse(R"({"name": "", "parameters": {
          "type": "object", "required": ["value"], "properties": {
          "value": {"type": "string", "description": "Any."}}}})");
      function["name"] = kProbedTool;
      function["description"] = NewText();
      variables_["tools"].push_back(
          {{"type", "function"}, {"function", std::move(function)}});
    }
    Json messages = Json::array();
    for (const char turn : turns) messages.push_back(MessageFor(turn));
    variables_["messages"] = std::move(messages);
  }

  // The prompt, if it has every text.
  std::optional<std::string> Run(const ChatTemplate& chat_template) const {
    absl::StatusOr<PromptText> prompt = chat_template.Render(variables_);
    if (!prompt.ok()) return std::nullopt;
    for (const std::string& text : texts_) {
      if (!absl::StrContains(prompt->bytes, text)) return std::nullopt;
    }
    return std::move(prompt->bytes);
  }

 private:
  std::string NewText() {
    return texts_.emplace_back(absl::StrCat(7'304'116'500 + texts_.size()));
  }

  // As long as those that answers have, since a template may check that.
  static std::string CallId(int index) {
    return absl::StrCat("call_00000000000000000000000", index);
  }

  Json MessageFor(char turn) {
    if (turn == 'S') return MessageJson("system", NewText());
    if (turn == 'U') return MessageJson("user", NewText());
    if (turn == 'O') return MessageJson("critic", NewText());
    if (turn == 'T') {
      Json result = MessageJson("tool", NewText());
      result["tool_call_id"] = CallId(results_++);
      return result;
    }
    int calls = turn == 'D' ? 2 : 1;
    if (turn == 'A' || turn == 'R') calls = 0;
    Json answer =
        MessageJson("assistant", calls == 0 || turn == 'W' ? NewText() : "");
    if (turn == 'R') answer["reasoning_content"] = NewText();
    for (int i = 0; i < calls; ++i) {
      Json call = {{"id", CallId(i)}, {"type", "function"}};
      call["function"]["name"] = kProbedTool;
      call["function"]["arguments"]["value"] = NewText();
      answer["tool_calls"].push_back(std::move(call));
    }
    return answer;
  }

  Json variables_ = Json::object();
  std::vector<std::string> texts_;
  int results_ = 0;
};

// The form of the call in `prompt`, which is where the tool is named last.
std::optional<CallForm> FormOfCall(absl::string_view prompt) {
  const std::string before = absl::StrReplaceAll(
      prompt.substr(0, prompt.rfind(kProbedTool)), {{" ", ""}, {"\n", ""}});
  if (absl::EndsWith(before, "<function=")) return CallForm::kXml;
  if (absl::EndsWith(before, R"(<tool_call>{"name":")")) return CallForm::kJson;
  if (absl::EndsWith(before, R"({"name":")")) return CallForm::kBare;
  return std::nullopt;
}

bool IsOpenTurn(const Json& message) {
  return message["role"] == "assistant" && !message.contains("tool_calls");
}

// The text of a thought in which `message` breaks off.
std::optional<std::string> OpenThoughtOf(const Json& message) {
  if (!IsOpenTurn(message)) return std::nullopt;
  absl::string_view text = absl::StripLeadingAsciiWhitespace(
      message["content"].get_ref<const std::string&>());
  std::string reasoning = message.value("reasoning_content", "");
  if (text.empty() && !reasoning.empty()) return reasoning;
  if (absl::ConsumePrefix(&text, kThoughtOpener) &&
      !absl::StrContains(text, kThoughtCloser)) {
    return std::string(absl::StripPrefix(text, "\n"));
  }
  return std::nullopt;
}

// Whether the template, and not a message, ends `prompt` with `tag`.
bool EndsWithTag(const PromptText& prompt, absl::string_view tag) {
  absl::string_view tail = prompt.bytes;
  if (!prompt.literal.empty()) tail.remove_prefix(prompt.literal.back().end);
  return absl::EndsWith(absl::StripTrailingAsciiWhitespace(tail), tag);
}

void AppendLiteral(absl::string_view text, PromptText& prompt) {
  const size_t begin = prompt.bytes.size();
  absl::StrAppend(&prompt.bytes, text);
  if (!text.empty()) prompt.literal.push_back({begin, prompt.bytes.size()});
}

void CutAt(size_t end, PromptText& text) {
  text.bytes.resize(end);
  std::erase_if(text.literal,
                [end](ByteRange range) { return range.begin >= end; });
  for (ByteRange& range : text.literal) range.end = std::min(range.end, end);
}

absl::StatusOr<PromptText> RenderWithoutLast(const ChatTemplate& chat_template,
                                             Json variables) {
  Json& messages = variables["messages"];
  messages.erase(messages.size() - 1);
  variables["add_generation_prompt"] = true;
  return chat_template.Render(variables);
}

// Returns all that comes before the last message's content. That can be more
// than the generation prompt, such as an empty block of reasoning.
absl::StatusOr<PromptText> RenderUpToContent(const ChatTemplate& chat_template,
                                             Json variables) {
  const std::string mark = NewMark();
  variables["messages"].back()["content"] = mark;
  variables["add_generation_prompt"] = false;
  absl::StatusOr<PromptText> prompt = chat_template.Render(variables);
  const size_t at = prompt.ok() ? prompt->bytes.rfind(mark) : std::string::npos;
  // The template may refuse or drop a final assistant message.
  if (at == std::string::npos) {
    return RenderWithoutLast(chat_template, std::move(variables));
  }
  CutAt(at, *prompt);
  return prompt;
}

}  // namespace

ChatForm::ChatForm(const ChatTemplate& chat_template)
    : template_(chat_template),
      thinks_(absl::StrContains(chat_template.source(), kThoughtOpener) ||
              absl::StrContains(chat_template.source(), kThoughtCloser)),
      without_tools_(Probe(/*offer_tools=*/false)),
      with_tools_(Probe(/*offer_tools=*/true)) {}

ChatForm::Manner ChatForm::Probe(bool offer_tools) const {
  const std::optional<std::string> call =
      Trial("UCT", offer_tools).Run(template_);
  const std::optional<CallForm> form = call ? FormOfCall(*call) : std::nullopt;
  const auto shows = [&](absl::string_view turns) {
    return Trial(turns, offer_tools && form).Run(template_).has_value();
  };
  TemplateHabits habits = {
      .system = shows("SU"),
      .late_system = shows("SSUASU"),
      .other_roles = shows("UAOAU"),
      .repeats = shows("UUAAU"),
      .assistant_first = shows("AU") && (!form || shows("CTAU")),
      .no_user = shows("S"),
      .thoughts = thinks_ && shows("UR"),
      .results = shows("UATTAU"),
      .several_calls = form && shows("UDTT"),
      .text_with_calls = form && shows("UWT")};
  habits.tools = form && (habits.text_with_calls || habits.repeats);
  return {habits, habits.tools ? *form : CallForm::kJson};
}

absl::StatusOr<PromptText> ChatForm::LayOut(Conversation& conversation) const {
  const Json& variables = conversation.variables;
  ReplyRules& rules = conversation.rules;
  const Json* tools = FindField(variables, "tools");
  absl::StatusOr<PromptText> prompt =
      Render(tools == nullptr ? without_tools_ : with_tools_, variables, rules);
  if (!prompt.ok()) {
    // No trial foresaw this, so ask as little of the template as can be.
    absl::StatusOr<PromptText> plain = Render({}, variables, rules);
    if (plain.ok()) prompt = std::move(plain);
  }
  // Where the template has no switch, a thought is closed as soon as it opens.
  const Json* thinking = FindField(variables, "enable_thinking");
  if (thinking != nullptr && *thinking == false &&
      rules.thought != Thought::kResumed) {
    rules.thought_budget = 0;
  }
  return prompt;
}

absl::StatusOr<PromptText> ChatForm::Render(const Manner& manner,
                                            Json variables,
                                            ReplyRules& rules) const {
  rules.form = manner.calls;
  rules.written.clear();
  const std::optional<std::string> thought =
      thinks_ ? OpenThoughtOf(variables["messages"].back()) : std::nullopt;
  if (thought) {
    variables["messages"].back() = MessageJson("assistant", "");
    variables["messages"].back()["reasoning_content"] = *thought;
  }
  // Reshaping can turn a call into text, which is not to be continued.
  const bool continues = IsOpenTurn(variables["messages"].back());
  ReshapeHistory(manner.habits, variables);
  if (continues) {
    rules.written = variables["messages"].back()["content"].get<std::string>();
  }

  PromptText prompt;
  if (thought && rules.written.empty()) {
    variables["enable_thinking"] = true;
    ASSIGN_OR_RETURN(prompt,
                     RenderWithoutLast(template_, std::move(variables)));
    if (!EndsWithTag(prompt, kThoughtOpener)) prompt.bytes += "<think>\n";
    AppendLiteral(*thought, prompt);
    rules.thought = thought->empty() ? Thought::kOpened : Thought::kResumed;
    return prompt;
  }
  ASSIGN_OR_RETURN(
      prompt, continues ? RenderUpToContent(template_, std::move(variables))
                        : template_.Render(variables));
  const bool opened = thinks_ && EndsWithTag(prompt, kThoughtOpener);
  if (!thinks_) {
    rules.thought = Thought::kNever;
  } else if (!rules.written.empty() || EndsWithTag(prompt, kThoughtCloser)) {
    if (opened) prompt.bytes += "\n</think>\n\n";
    rules.thought = Thought::kClosed;
  } else {
    rules.thought = opened ? Thought::kOpened : Thought::kMayOpen;
  }
  AppendLiteral(rules.written, prompt);
  return prompt;
}

}  // namespace motley

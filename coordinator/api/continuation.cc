#include "coordinator/api/continuation.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/api/attachments.h"

namespace motley {
namespace {

bool IsOpenTurn(const Json& message) {
  const Json* calls = FindField(message, "tool_calls");
  return message["role"] == "assistant" && (calls == nullptr || calls->empty());
}

void CutAt(size_t end, PromptText& text) {
  text.bytes.resize(end);
  std::erase_if(text.literal,
                [end](ByteRange range) { return range.begin >= end; });
  for (ByteRange& range : text.literal) range.end = std::min(range.end, end);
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
  if (at != std::string::npos) {
    CutAt(at, *prompt);
    return prompt;
  }
  // The template refuses or drops a final assistant message.
  Json& messages = variables["messages"];
  messages.erase(messages.size() - 1);
  variables["add_generation_prompt"] = true;
  return chat_template.Render(variables);
}

}  // namespace

absl::StatusOr<PromptText> RenderOrContinue(const ChatTemplate& chat_template,
                                            Json variables) {
  const Json& last = variables["messages"].back();
  if (!IsOpenTurn(last)) return chat_template.Render(variables);
  const auto text = last["content"].get<std::string>();
  ASSIGN_OR_RETURN(PromptText prompt,
                   RenderUpToContent(chat_template, std::move(variables)));
  const size_t begin = prompt.bytes.size();
  prompt.bytes += text;
  if (!text.empty()) prompt.literal.push_back({begin, prompt.bytes.size()});
  return prompt;
}

}  // namespace motley

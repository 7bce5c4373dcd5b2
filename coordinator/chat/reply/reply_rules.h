#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_RULES_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_RULES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/reply/tool.h"

namespace motley {

inline constexpr absl::string_view kThoughtOpener = "<think>";
inline constexpr absl::string_view kThoughtCloser = "</think>";
inline constexpr absl::string_view kCallOpener = "<tool_call>";
inline constexpr absl::string_view kCallCloser = "</tool_call>";
inline constexpr absl::string_view kPythonTag = "<|python_tag|>";

// How a model was taught to call. docs/tools.md shows each.
enum class CallForm : uint8_t {
  kJson,  // Hermes, Qwen2.5 and Qwen3.
  kXml,   // Qwen3-Coder, Qwen3.5 and later.
  kBare,  // Llama 3.
};

// Where the prompt has left off.
enum class Thought : uint8_t {
  kNever,    // The tags of a thought are plain text.
  kClosed,   // The model is not to think.
  kMayOpen,  // It decides.
  kOpened,
  kResumed,  // In the middle of one.
};

// How the answer to one conversation is bound and read.
struct ReplyRules {
  // Null if there is none of that name.
  const Tool* FindTool(absl::string_view name) const {
    for (const Tool& tool : tools) {
      if (tool.name == name) return &tool;
    }
    return nullptr;
  }

  // Whether the parser needs to see a control token that is spelled so.
  bool IsTag(absl::string_view piece) const {
    if (piece == kThoughtOpener || piece == kThoughtCloser) {
      return thought != Thought::kNever;
    }
    return !tools.empty() && (piece == kCallOpener || piece == kCallCloser ||
                              piece == kPythonTag);
  }

  Thought thought = Thought::kNever;
  std::optional<int> thought_budget;  // In tokens.
  bool thoughts_in_text = false;      // Between their tags.
  std::string written;                // The part of the answer in the prompt.

  std::vector<Tool> tools;  // Without any, nothing is a call.
  CallForm form = CallForm::kJson;
  bool call_required = false;
  std::string required_tool;  // Empty if any will do.
  bool parallel_calls = true;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_RULES_H_

#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_CALL_READER_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_CALL_READER_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "coordinator/chat/reply/reply_rules.h"

namespace motley {

struct CallReading {
  struct Call {
    std::string name;
    std::string arguments;  // A JSON object.
  };

  std::optional<Call> call;
  size_t bytes = 0;      // Of the call, with the tags that close it.
  bool starved = false;  // More text could change this reading.
  bool begun = false;    // The text starts as only a call does.
};

// Reads the call with which `text` begins. Every form is understood whatever
// the model's own, but JSON without a tag before it only if `bare_json`. A call
// without <tool_call> must name one of the tools.
//
// `ended` says that the model stopped by itself after `text`, and so the last
// closing tags may be missing.
CallReading ReadCall(absl::string_view text, bool ended, bool bare_json,
                     const ReplyRules& rules);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_CALL_READER_H_

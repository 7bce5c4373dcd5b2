#ifndef MOTLEY_TESTS_CHAT_PARSE_REPLY_H_
#define MOTLEY_TESTS_CHAT_PARSE_REPLY_H_

#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/chat/reply/reply_parser.h"

namespace motley {

// Parses the answer that `pieces` make up, and joins neighbouring parts of one
// kind, so that the result is the same however it is cut.
inline std::vector<ReplyPart> ParseReply(
    const ReplyRules& rules, absl::Span<const absl::string_view> pieces,
    bool ended) {
  ReplyParser parser(rules);
  std::vector<ReplyPart> parts;
  const auto add = [&parts](const std::vector<ReplyPart>& more) {
    for (const ReplyPart& part : more) {
      if (part.kind != ReplyPart::Kind::kCall && !parts.empty() &&
          parts.back().kind == part.kind) {
        parts.back().text += part.text;
      } else {
        parts.push_back(part);
      }
    }
  };
  for (const absl::string_view piece : pieces) add(parser.Push(piece));
  add(parser.Finish(ended));
  return parts;
}

}  // namespace motley

#endif  // MOTLEY_TESTS_CHAT_PARSE_REPLY_H_

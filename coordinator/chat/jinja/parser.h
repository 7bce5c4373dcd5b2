#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_PARSER_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_PARSER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/syntax.h"

namespace motley::jinja {

// Takes any bytes, in linear time. The result keeps nothing of `source`, and is
// shallow enough to walk by recursion.
absl::StatusOr<Block> Parse(absl::string_view source);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_PARSER_H_

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_GBNF_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_GBNF_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/units.h"
#include "coordinator/chat/grammar/network.h"
#include "model/tokenizer/tokenizer.h"

namespace motley::grammar {

inline constexpr int64_t kMaxGbnfBytes = 4 * kMiB;
inline constexpr int kMaxGbnfNesting = 200;
inline constexpr int kMaxNodes = 1'000'000;

// Takes any bytes. Fails with InvalidArgument, also if no text matches the rule
// `root`. Tokens are looked up in `tokenizer`.
absl::StatusOr<Network> ParseGbnf(absl::string_view gbnf,
                                  const Tokenizer& tokenizer);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_GBNF_H_

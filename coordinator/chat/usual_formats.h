#ifndef MOTLEY_COORDINATOR_CHAT_USUAL_FORMATS_H_
#define MOTLEY_COORDINATOR_CHAT_USUAL_FORMATS_H_

#include <string>

#include "model/gguf/metadata.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

// A Jinja template for a file that has none: Llama 3's or ChatML if the
// vocabulary has their tokens (for Qwen3.5, with thoughts and calls), Llama 2's
// for other SentencePiece models of the `llama` architecture, and ChatML for
// the rest.
std::string UsualChatFormat(const Metadata& metadata,
                            const Tokenizer& tokenizer);

// The one of that name: "chatml", "llama2" or "llama3". Otherwise empty.
std::string NamedChatFormat(absl::string_view name);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_USUAL_FORMATS_H_

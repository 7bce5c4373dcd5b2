#ifndef MOTLEY_COORDINATOR_CHAT_CHAT_TEMPLATE_H_
#define MOTLEY_COORDINATOR_CHAT_CHAT_TEMPLATE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/gguf/metadata.h"
#include "model/tokenizer/prompt_text.h"
#include "model/tokenizer/tokenizer.h"
#include "nlohmann/json_fwd.hpp"

namespace motley {

// Turns a conversation into the prompt that a model was trained on. Any thread
// may call.
class ChatTemplate {
 public:
  // Takes the file's own Jinja template, or its family's usual format if it has
  // none. Keeps neither argument. Errors leave naming the file to the caller.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(
      const Metadata& metadata, const Tokenizer& tokenizer);

  // Takes a Jinja template from elsewhere. It sees the other two arguments as
  // variables of the same names.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> FromSource(
      absl::string_view source, absl::string_view bos_token,
      absl::string_view eos_token);

  virtual ~ChatTemplate() = default;

  // `variables` is an object with `messages` and, if wanted, `tools`,
  // `add_generation_prompt` (true if absent) and whatever else the template
  // reads, such as `enable_thinking`. The strings in it come out as literal
  // text, except for a message's `role` if that is a standard one. The prompt
  // may or may not begin with a BOS. InvalidArgument if the template refuses
  // the conversation or passes a limit.
  virtual absl::StatusOr<PromptText> Render(
      const nlohmann::ordered_json& variables) const = 0;

  virtual const std::string& source() const = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_CHAT_TEMPLATE_H_

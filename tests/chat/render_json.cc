#include "tests/chat/render_json.h"

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace motley {

absl::StatusOr<PromptText> RenderJson(const ChatTemplate& chat_template,
                                      const std::string& variables) {
  return chat_template.Render(nlohmann::ordered_json::parse(variables));
}

absl::StatusOr<PromptText> RenderJson(const std::string& source,
                                      const std::string& variables) {
  ASSIGN_OR_RETURN(const auto chat_template,
                   ChatTemplate::FromSource(source, "<s>", "</s>"));
  return RenderJson(*chat_template, variables);
}

}  // namespace motley

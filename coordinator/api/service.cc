#include "coordinator/api/service.h"

#include <optional>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"

namespace motley {

Service::Service(Parts parts) : parts_(std::move(parts)) {}

absl::StatusOr<PromptText> Service::RenderChat(
    const nlohmann::ordered_json& variables) const {
  if (!parts_.chat_template.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The model's chat template cannot be used, so send a plain prompt "
        "instead, to /completion or Generate: ",
        parts_.chat_template.status().message()));
  }
  return (*parts_.chat_template)->Render(variables);
}

std::vector<int32_t> Service::EncodePrompt(const PromptText& text) const {
  std::vector<int32_t> tokens = tokenizer().Encode(text);
  const std::optional<int32_t> bos = tokenizer().bos();
  if (tokenizer().wants_bos() && bos && (tokens.empty() || tokens[0] != *bos)) {
    tokens.insert(tokens.begin(), *bos);
  }
  return tokens;
}

Request Service::NewRequest() const {
  Request request = {.sampler = parts_.defaults};
  // 31 bits, so that a client in any language can send it back unchanged.
  request.sampler.seed = std::random_device()() >> 1;
  return request;
}

absl::StatusOr<std::unique_ptr<Generation>> Service::Start(
    const Request& request) const {
  return Generation::Start(*parts_.engine, tokenizer(), request);
}

}  // namespace motley

#include "coordinator/api/service.h"

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "coordinator/api/continuation.h"
#include "coordinator/api/json.h"

namespace motley {
namespace {

constexpr char kOverflowPayload[] = "motley/ContextOverflow";

// `qualifier` goes before the number of tokens.
absl::Status OverflowError(ContextOverflow overflow,
                           absl::string_view qualifier) {
  absl::Status error = absl::InvalidArgumentError(absl::StrFormat(
      "The prompt has %s%d tokens, which leaves no room for an answer in a "
      "context of %d. Shorten it, or start the server with a larger -c.",
      qualifier, overflow.prompt_tokens, overflow.context_tokens));
  error.SetPayload(kOverflowPayload,
                   absl::Cord(absl::StrCat(overflow.prompt_tokens, " ",
                                           overflow.context_tokens)));
  return error;
}

void AddOpening(const RequestDefaults& defaults, Json& messages) {
  const auto message = [](const std::string& role, const std::string& content) {
    return Json{{"role", role}, {"content", content}};
  };
  const bool has_system = messages.front()["role"] == "system";
  auto place = messages.begin() + (has_system ? 1 : 0);
  if (!has_system && !defaults.system.empty()) {
    place = messages.insert(place, message("system", defaults.system)) + 1;
  }
  for (const auto& [role, content] : defaults.opening) {
    place = messages.insert(place, message(role, content)) + 1;
  }
}

size_t LongestPieceBytes(const Tokenizer& tokenizer) {
  size_t longest = 1;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    longest = std::max(longest, tokenizer.Piece(token).size());
  }
  return longest;
}

}  // namespace

std::optional<ContextOverflow> ContextOverflowOf(const absl::Status& error) {
  const std::string payload(
      error.GetPayload(kOverflowPayload).value_or(absl::Cord()));
  const std::pair<absl::string_view, absl::string_view> numbers =
      absl::StrSplit(payload, ' ');
  ContextOverflow overflow;
  if (absl::SimpleAtoi(numbers.first, &overflow.prompt_tokens) &&
      absl::SimpleAtoi(numbers.second, &overflow.context_tokens)) {
    return overflow;
  }
  return std::nullopt;
}

uint64_t RandomSeed() {
  // 31 bits, so that a client in any language can send it back unchanged.
  return std::random_device()() >> 1;
}

Service::Service(Parts parts)
    : parts_(std::move(parts)),
      longest_piece_bytes_(LongestPieceBytes(tokenizer())) {}

absl::StatusOr<PromptText> Service::RenderChat(Json variables) const {
  if (!parts_.chat_template.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The model's chat template cannot be used, so send a plain prompt "
        "instead, to /completion or Generate: ",
        parts_.chat_template.status().message()));
  }
  const std::optional<bool> thinking = parts_.defaults.thinking;
  if (thinking && FindField(variables, "enable_thinking") == nullptr) {
    variables["enable_thinking"] = *thinking;
  }
  AddOpening(parts_.defaults, variables["messages"]);
  return RenderOrContinue(**parts_.chat_template, std::move(variables));
}

absl::Status Service::CheckPromptBytes(size_t bytes) const {
  const auto fewest_tokens = static_cast<int64_t>(
      (bytes + longest_piece_bytes_ - 1) / longest_piece_bytes_);
  const int context = engine().info().request_context;
  if (fewest_tokens <= context) return absl::OkStatus();
  return OverflowError({fewest_tokens, context}, "at least ");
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
  const RequestDefaults& defaults = parts_.defaults;
  Request request = {.sampler = defaults.sampler,
                     .max_tokens = defaults.max_tokens,
                     .stops = defaults.stops};
  request.sampler.seed = defaults.seed ? *defaults.seed : RandomSeed();
  return request;
}

absl::StatusOr<std::unique_ptr<Generation>> Service::Start(
    const Request& request) const {
  if (stopping_) return StoppingError();
  const int context = engine().info().request_context;
  if (std::ssize(request.prompt) >= context) {
    return OverflowError({std::ssize(request.prompt), context}, "");
  }
  return Generation::Start(*parts_.engine, tokenizer(), stopping_, request);
}

}  // namespace motley

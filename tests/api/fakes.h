// A service over a scripted engine and a vocabulary that can be read by eye.

#ifndef MOTLEY_TESTS_API_FAKES_H_
#define MOTLEY_TESTS_API_FAKES_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "coordinator/api/json.h"
#include "coordinator/api/models.h"
#include "coordinator/api/service.h"

namespace motley {

inline constexpr int32_t kBos = 256;  // <s>
inline constexpr int32_t kEnd = 257;  // </s>
// <m>, a control token that ends nothing.
inline constexpr int32_t kMarker = 258;

inline std::vector<int32_t> TokensOf(absl::string_view text) {
  std::vector<int32_t> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

// A token for each byte, and those three.
class FakeTokenizer final : public Tokenizer {
 public:
  FakeTokenizer() {
    for (int byte = 0; byte < 256; ++byte) pieces_.emplace_back(1, byte);
    pieces_.insert(pieces_.end(), {"<s>", "</s>", "<m>"});
  }

  std::vector<int32_t> Encode(const PromptText& text) const override {
    std::vector<int32_t> tokens;
    absl::string_view rest = text.bytes;
    while (!rest.empty()) {
      int32_t token = static_cast<unsigned char>(rest[0]);
      for (const int32_t control : {kBos, kEnd, kMarker}) {
        if (text.literal.empty() && absl::StartsWith(rest, Piece(control))) {
          token = control;
        }
      }
      tokens.push_back(token);
      rest.remove_prefix(Piece(token).size());
    }
    return tokens;
  }

  absl::string_view Piece(int32_t token) const override {
    return pieces_.at(token);
  }
  int size() const override { return pieces_.size(); }
  bool IsControl(int32_t token) const override { return token >= kBos; }
  absl::Span<const int32_t> end_tokens() const override { return {&kEnd, 1}; }
  std::optional<int32_t> bos() const override { return kBos; }
  std::optional<int32_t> eos() const override { return kEnd; }
  bool wants_bos() const override { return true; }
  bool wants_eos() const override { return true; }
  std::optional<InfillTokens> infill_tokens() const override { return {}; }

 private:
  std::vector<std::string> pieces_;
};

// Renders its variables as JSON.
class FakeTemplate final : public ChatTemplate {
 public:
  absl::StatusOr<PromptText> Render(const Json& variables) const override {
    return PromptText::Literal(DumpJson(variables));
  }
  const std::string& source() const override { return source_; }

 private:
  std::string source_;
};

// Answers each request with `script`, before Submit() returns.
struct FakeEngine final : Engine {
  const EngineInfo& info() const override { return facts; }
  EngineStatus status() const override { return {.state = state}; }

  absl::StatusOr<RequestId> Submit(TokenRequest request,
                                   std::shared_ptr<TokenSink> sink) override {
    if (!refusal.ok()) return refusal;
    last_request = request;
    TokenOutcome outcome = {
        .cause = error.ok() ? EndCause::kContextFull : EndCause::kError,
        .error = error,
        .prompt_tokens = static_cast<int>(request.prompt.size())};
    for (const int32_t token : script) {
      if (outcome.generated_tokens == request.max_tokens) {
        outcome.cause = EndCause::kMaxTokens;
        break;
      }
      ++outcome.generated_tokens;
      if (!sink->OnToken({token, logprob, {{token, logprob}}})) {
        outcome.cause = EndCause::kSinkStopped;
        break;
      }
    }
    if (!never_ends) sink->OnEnd(outcome);
    return 7;
  }

  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& /*image*/, absl::FunctionRef<bool()> wanted) override {
    on_encode();
    if (!wanted()) return absl::CancelledError("");
    return std::make_shared<const EncodedImage>(EncodedImage{encoded_images++});
  }

  std::shared_ptr<const EncodedImage> RecallImage(int32_t id) override {
    if (id < encoded_images - kept_images) return nullptr;
    return std::make_shared<const EncodedImage>(EncodedImage{id});
  }

  void Cancel(RequestId id) override { cancelled = id; }

  EngineInfo facts = {.vocabulary = 259, .request_context = 1000};
  EngineState state = EngineState::kReady;
  absl::Status refusal;
  std::vector<int32_t> script;
  float logprob = -1;
  absl::Status error;  // Comes after the script.
  bool never_ends = false;
  std::function<void()> on_encode = [] {};

  TokenRequest last_request;
  int encoded_images = 0;
  int kept_images = 0;  // The latest.
  std::optional<RequestId> cancelled;
};

struct FakeService {
  explicit FakeService(absl::StatusOr<std::unique_ptr<ChatTemplate>> chat =
                           std::make_unique<FakeTemplate>(),
                       RequestDefaults defaults = {})
      : service({.name = "fake",
                 .defaults = std::move(defaults),
                 .tokenizer = std::make_unique<FakeTokenizer>(),
                 .chat_template = std::move(chat),
                 .engine = std::unique_ptr<Engine>(engine)}) {}

  FakeEngine* engine = new FakeEngine;  // Owned by `service`.
  Service service;
  mutable OneModel models{service};
};

}  // namespace motley

#endif  // MOTLEY_TESTS_API_FAKES_H_

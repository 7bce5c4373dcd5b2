#include "coordinator/api/service.h"

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "coordinator/api/chat_form.h"
#include "coordinator/api/conversation.h"
#include "coordinator/api/json.h"
#include "coordinator/chat/reply/reply_constraint.h"

namespace motley {
namespace {

constexpr char kOverflowPayload[] = "motley/ContextOverflow";

// Enough to keep the usual slots busy, where they are not yet known.
constexpr int kFewestEmbeddingTurns = 4;
// What other files leave free in the context.
constexpr int64_t kInfillAnswerTokens = 128;

absl::Status WithOverflow(absl::string_view message, ContextOverflow overflow) {
  absl::Status error = absl::InvalidArgumentError(message);
  error.SetPayload(kOverflowPayload,
                   absl::Cord(absl::StrCat(overflow.prompt_tokens, " ",
                                           overflow.context_tokens)));
  return error;
}

// `qualifier` goes before the number of tokens.
absl::Status OverflowError(ContextOverflow overflow,
                           absl::string_view qualifier) {
  return WithOverflow(
      absl::StrFormat(
          "The prompt has %s%d tokens, which leaves no room for an answer in a "
          "context of %d. Shorten it, or start the server with a larger -c.",
          qualifier, overflow.prompt_tokens, overflow.context_tokens),
      overflow);
}

absl::Status InputOverflowError(ContextOverflow overflow,
                                absl::string_view opening) {
  return WithOverflow(
      absl::StrFormat("%s %d tokens, which is more than the context of %d. "
                      "Divide it, or start the server with a larger -c.",
                      opening, overflow.prompt_tokens, overflow.context_tokens),
      overflow);
}

struct LaidOutChat {
  PromptText text;
  ReplyRules rules;
};

absl::StatusOr<LaidOutChat> LayOutChat(const Service::Parts& parts,
                                       const ChatForm* form, const Json& chat,
                                       Attachments& images) {
  ASSIGN_OR_RETURN(Conversation conversation,
                   ReadConversation(chat, parts.defaults, images));
  if (form == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The model's chat template cannot be used, so send a plain prompt "
        "instead, to /completion or Generate: ",
        parts.chat_template.status().message()));
  }
  ASSIGN_OR_RETURN(PromptText text, form->LayOut(conversation));
  return LaidOutChat{std::move(text), std::move(conversation.rules)};
}

// Templates end a message with a token that ends an answer, which no text can
// pose as. The next begins after that and any line breaks.
std::vector<int> MessageStartsIn(absl::Span<const int32_t> prompt,
                                 const Tokenizer& tokenizer) {
  std::vector<int> starts;
  bool between = false;
  for (int i = 0; i < std::ssize(prompt); ++i) {
    if (absl::c_linear_search(tokenizer.end_tokens(), prompt[i])) {
      between = true;
    } else if (between && tokenizer.Piece(prompt[i]) != "\n") {
      starts.push_back(i);
      between = false;
    }
  }
  return starts;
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
    : embedding_turns_(
          std::max(parts.engine->info().slots, kFewestEmbeddingTurns)),
      constraints_(std::make_unique<ConstraintMaker>(*parts.tokenizer)),
      parts_(std::move(parts)),
      chat_form_(parts_.chat_template.ok()
                     ? std::make_unique<ChatForm>(**parts_.chat_template)
                     : nullptr),
      longest_piece_bytes_(LongestPieceBytes(tokenizer())) {}

Service::~Service() = default;

absl::string_view Service::template_source() const {
  if (!parts_.chat_template.ok()) return "";
  return (*parts_.chat_template)->source();
}

bool Service::can_call_tools() const {
  return chat_form_ != nullptr && chat_form_->knows_tools();
}

bool Service::can_think() const {
  return chat_form_ != nullptr && chat_form_->thinks();
}

absl::Status Service::SetChat(const Json& chat, Wanted wanted, Request& request,
                              Attachments images) const {
  RETURN_IF_ERROR(ReadResponseFormat(chat, request.json_schema));
  ASSIGN_OR_RETURN(LaidOutChat laid_out,
                   LayOutChat(parts_, chat_form_.get(), chat, images));
  RETURN_IF_ERROR(SetPrompt(laid_out.text, images, wanted, request));
  request.reply = std::make_shared<ReplyRules>(std::move(laid_out.rules));
  request.message_starts = MessageStartsIn(request.prompt, tokenizer());
  return absl::OkStatus();
}

absl::StatusOr<std::string> Service::RenderChat(const Json& chat) const {
  Attachments images;
  ASSIGN_OR_RETURN(const LaidOutChat laid_out,
                   LayOutChat(parts_, chat_form_.get(), chat, images));
  return absl::StrJoin(
      images.CutAtMarks(laid_out.text).texts, kMediaMarker,
      [](std::string* out, const PromptText& each) { *out += each.bytes; });
}

absl::StatusOr<int> Service::CountChatTokens(const Json& chat,
                                             Attachments images) const {
  ASSIGN_OR_RETURN(const LaidOutChat laid_out,
                   LayOutChat(parts_, chat_form_.get(), chat, images));
  const Attachments::Cut cut = images.CutAtMarks(laid_out.text);
  std::vector<int32_t> prompt = EncodePrompt(cut.texts.front());
  if (!images.empty()) {
    ASSIGN_OR_RETURN(const ImageRules rules,
                     absl::StatusOr(engine().info().images));
    RETURN_IF_ERROR(LayOutImages(cut, rules, tokenizer(), prompt).status());
  }
  return static_cast<int>(prompt.size());
}

std::optional<ContextOverflow> Service::OverflowOfText(size_t bytes) const {
  const auto fewest_tokens = static_cast<int64_t>(
      (bytes + longest_piece_bytes_ - 1) / longest_piece_bytes_);
  const int context = engine().info().request_context;
  if (fewest_tokens <= context) return std::nullopt;
  return ContextOverflow{fewest_tokens, context};
}

absl::Status Service::CheckPromptBytes(size_t bytes) const {
  const std::optional<ContextOverflow> overflow = OverflowOfText(bytes);
  return overflow ? OverflowError(*overflow, "at least ") : absl::OkStatus();
}

std::vector<int32_t> Service::EncodePrompt(const PromptText& text) const {
  std::vector<int32_t> tokens = tokenizer().Encode(text);
  const std::optional<int32_t> bos = tokenizer().bos();
  if (tokenizer().wants_bos() && bos && (tokens.empty() || tokens[0] != *bos)) {
    tokens.insert(tokens.begin(), *bos);
  }
  return tokens;
}

absl::Status Service::SetPrompt(const PromptText& text,
                                const Attachments& images, Wanted wanted,
                                Request& request) const {
  const Attachments::Cut cut = images.CutAtMarks(text);
  size_t bytes = 0;
  for (const PromptText& each : cut.texts) bytes += each.bytes.size();
  RETURN_IF_ERROR(CheckPromptBytes(bytes));
  request.prompt = EncodePrompt(cut.texts.front());
  if (images.empty()) return absl::OkStatus();

  const EngineInfo& info = engine().info();
  ASSIGN_OR_RETURN(const ImageRules rules, absl::StatusOr(info.images));
  ASSIGN_OR_RETURN(const std::vector<ImagePlace> places,
                   LayOutImages(cut, rules, tokenizer(), request.prompt));
  if (std::ssize(request.prompt) >= info.request_context) {
    return WithOverflow(
        absl::StrFormat(
            "The prompt has %d tokens with its images, which leaves no room "
            "for an answer in a context of %d. Send fewer or smaller ones, or "
            "start the server with a larger -c or a smaller "
            "--image-max-tokens.",
            request.prompt.size(), info.request_context),
        {std::ssize(request.prompt), info.request_context});
  }
  const absl::Status status = image_intake_.Encode(
      places, rules, *parts_.engine, [&] { return !stopping_ && wanted(); },
      request);
  return stopping_ ? StoppingError() : status;
}

absl::StatusOr<std::vector<int32_t>> Service::EncodeInfill(
    const Infill& infill) const {
  RETURN_IF_ERROR(CheckPromptBytes(infill.bytes()));
  return LayOutInfill(infill, tokenizer(), std::nullopt);
}

absl::StatusOr<std::vector<int32_t>> Service::EncodeNearInfill(
    const Infill& infill) const {
  const int64_t near_tokens = parts_.defaults.infill_tokens;
  const int64_t context = engine().info().request_context;
  // llama-server reckons with its -n of -1 too, and so can fill its context.
  const int64_t answer_tokens = parts_.defaults.max_tokens.value_or(-1);
  const InfillWindow window = {
      .near_tokens = near_tokens,
      .file_tokens = context - near_tokens - 2 * answer_tokens,
      .prompt_tokens = context - std::min(kInfillAnswerTokens, context / 8)};
  return LayOutInfill(infill, tokenizer(), window);
}

absl::Status Service::CheckInputBytes(size_t bytes) const {
  const std::optional<ContextOverflow> overflow = OverflowOfText(bytes);
  return overflow ? InputOverflowError(*overflow, "An input has at least")
                  : absl::OkStatus();
}

void Service::EndInput(std::vector<int32_t>& tokens) const {
  const std::optional<int32_t> eos = tokenizer().eos();
  if (tokenizer().wants_eos() && eos &&
      (tokens.empty() || tokens.back() != *eos)) {
    tokens.push_back(*eos);
  }
}

absl::StatusOr<Embeddings> Service::Embed(const EmbeddingRequest& request,
                                          Wanted wanted) const {
  const std::optional<Pooling> pooling =
      request.pooling ? request.pooling : parts_.defaults.pooling;
  if (!pooling) {
    return absl::FailedPreconditionError(
        "This model is a reranker, whose vectors are not embeddings. Serve an "
        "embedding model, or pass --pooling to get them all the same.");
  }
  const int context = engine().info().request_context;
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const int64_t tokens = std::ssize(request.inputs[i]);
    if (tokens <= context) continue;
    return InputOverflowError({tokens, context},
                              absl::StrCat("Input ", i, " has"));
  }
  absl::StatusOr<Embeddings> embeddings =
      ComputeEmbeddings(request, *pooling, *parts_.engine, embedding_turns_,
                        [&] { return !stopping_ && wanted(); });
  if (stopping_) return StoppingError();
  return embeddings;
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
  const ReplyRules plain;
  ASSIGN_OR_RETURN(std::shared_ptr<TokenConstraint> constraint,
                   constraints_->Make(request.reply ? *request.reply : plain,
                                      request.grammar, request.json_schema));
  return Generation::Start(*parts_.engine, tokenizer(), stopping_, request,
                           std::move(constraint));
}

}  // namespace motley

#include "coordinator/api/generation.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/base/thread_annotations.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/text_filters.h"
#include "coordinator/chat/reply/reply_parser.h"

namespace motley {
namespace {

constexpr absl::Duration kReaderInterval = absl::Milliseconds(100);

absl::Status CheckStops(absl::Span<const std::string> stops) {
  if (stops.size() > kMaxStopStrings) {
    return absl::InvalidArgumentError(
        absl::StrFormat("The request has %d stop strings. Send at most %d.",
                        stops.size(), kMaxStopStrings));
  }
  for (const std::string& stop : stops) {
    if (stop.size() > kMaxStopBytes) {
      return absl::InvalidArgumentError(
          absl::StrFormat("A stop string has %d bytes. Shorten it to %d.",
                          stop.size(), kMaxStopBytes));
    }
  }
  return absl::OkStatus();
}

Delta DeltaOf(ReplyPart part) {
  if (part.kind == ReplyPart::Kind::kText) {
    return {.text = std::move(part.text)};
  }
  if (part.kind == ReplyPart::Kind::kThought) {
    return {.reasoning = std::move(part.text)};
  }
  return {.call = ToolCall{NewId("call_"), std::move(part.name),
                           std::move(part.text)}};
}

}  // namespace

absl::Status StoppingError() {
  return absl::UnavailableError(
      "The server is stopping. Repeat the request once it is back.");
}

std::string NewId(absl::string_view prefix) {
  std::random_device random;
  return absl::StrFormat("%s%08x%08x%08x", prefix, random(), random(),
                         random());
}

// Turns tokens into deltas on the engine's thread, and keeps them for the
// reader's.
class Generation::Sink final : public TokenSink {
 public:
  struct Unread {
    std::vector<Delta> deltas;
    std::optional<absl::StatusOr<Finish>> end;
  };

  Sink(const Tokenizer& tokenizer, const Request& request)
      : tokenizer_(tokenizer),
        stops_(request.stops),
        stop_filter_(request.stops),
        line_filter_(request.line_limits),
        rules_(request.reply ? request.reply : std::make_shared<ReplyRules>()),
        parser_(*rules_) {
    if (request.report_progress) {
      progress_ = {.total_tokens = static_cast<int>(request.prompt.size())};
    }
  }

  void OnProgress(int done_tokens, int cached_tokens) override {
    if (!progress_ || saw_token_) return;
    const absl::Time now = absl::Now();
    first_progress_ = std::min(first_progress_, now);
    progress_->done_tokens = done_tokens;
    progress_->cached_tokens = cached_tokens;
    progress_->time = now - first_progress_;
    const absl::MutexLock lock(&mutex_);
    unread_.deltas.push_back({.progress = progress_});
  }

  bool OnToken(const SampledToken& sampled) override {
    saw_token_ = true;
    std::string text;
    const absl::string_view piece = tokenizer_.Piece(sampled.token);
    if (absl::c_linear_search(tokenizer_.end_tokens(), sampled.token)) {
      saw_end_token_ = true;
    } else if (!tokenizer_.IsControl(sampled.token) || rules_->IsTag(piece)) {
      text = line_filter_.Push(stop_filter_.Push(utf8_filter_.Push(piece)),
                               absl::Now());
      stop_ = stop_filter_.match();
    } else if (!piece.empty() && absl::c_linear_search(stops_, piece)) {
      // A control token is no part of the text, but a client may stop at one.
      stop_ = std::string(piece);
    }
    const bool was_thinking = parser_.thinking();
    std::vector<ReplyPart> parts = parser_.Push(text);
    if ((was_thinking || parser_.thinking()) && !saw_end_token_) {
      ++reasoning_tokens_;
    }
    if (parts.empty()) parts.emplace_back();
    const absl::MutexLock lock(&mutex_);
    const size_t first = unread_.deltas.size();
    Add(std::move(parts));
    unread_.deltas[first].token = sampled;
    return !saw_end_token_ && !stop_ && !line_filter_.ended() &&
           !parser_.done();
  }

  void OnEnd(const TokenOutcome& outcome) override {
    const absl::MutexLock lock(&mutex_);
    if (outcome.cause == EndCause::kError) {
      unread_.end = outcome.error;
      return;
    }
    const FinishReason reason = ReasonFor(outcome.cause);
    // A character that a limit has cut is not the model's fault, and is
    // dropped.
    std::string rest =
        stop_filter_.Push(saw_end_token_ ? utf8_filter_.Flush() : "");
    rest = line_filter_.Push(rest + stop_filter_.Flush(), absl::Now());
    Add(parser_.Push(rest));
    Add(parser_.Finish(/*ended=*/saw_end_token_));
    unread_.end = Finish{.reason = reason,
                         .stop = stop_.value_or(""),
                         .prompt_tokens = outcome.prompt_tokens,
                         .cached_tokens = outcome.cached_tokens,
                         .generated_tokens = outcome.generated_tokens,
                         .prompt_time = outcome.prompt_time,
                         .generation_time = outcome.generation_time,
                         .drafts = outcome.drafts,
                         .accepted_drafts = outcome.accepted_drafts,
                         .reasoning_tokens = reasoning_tokens_,
                         .calls = calls_};
  }

  // Returns as soon as there is something, and with nothing after `timeout`.
  Unread Take(absl::Duration timeout) {
    const absl::MutexLock lock(&mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(this, &Sink::HasUnread), timeout);
    return std::exchange(unread_, {});
  }

 private:
  void Add(std::vector<ReplyPart> parts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (ReplyPart& part : parts) {
      if (part.kind == ReplyPart::Kind::kCall) ++calls_;
      unread_.deltas.push_back(DeltaOf(std::move(part)));
    }
  }

  bool HasUnread() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !unread_.deltas.empty() || unread_.end.has_value();
  }

  FinishReason ReasonFor(EndCause cause) const {
    if (stop_) return FinishReason::kStopString;
    if (saw_end_token_ || parser_.done()) return FinishReason::kEndToken;
    return cause == EndCause::kContextFull ? FinishReason::kContextFull
                                           : FinishReason::kMaxTokens;
  }

  const Tokenizer& tokenizer_;
  const std::vector<std::string> stops_;
  Utf8Filter utf8_filter_;
  StopFilter stop_filter_;
  LineFilter line_filter_;
  const std::shared_ptr<const ReplyRules> rules_;
  ReplyParser parser_;
  int reasoning_tokens_ = 0;
  int calls_ = 0;
  std::optional<std::string> stop_;
  bool saw_token_ = false;
  bool saw_end_token_ = false;
  std::optional<PromptProgress> progress_;  // If it is to be reported.
  absl::Time first_progress_ = absl::InfiniteFuture();

  absl::Mutex mutex_;
  Unread unread_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::unique_ptr<Generation>> Generation::Start(
    Engine& engine, const Tokenizer& tokenizer,
    const std::atomic<bool>& stopping, const Request& request,
    std::shared_ptr<TokenConstraint> constraint) {
  RETURN_IF_ERROR(CheckStops(request.stops));
  TokenRequest tokens = {.prompt = request.prompt,
                         .sampler = request.sampler,
                         .max_tokens = request.max_tokens,
                         .cache_prompt = request.cache_prompt,
                         .images = request.images,
                         .constraint = std::move(constraint),
                         .message_starts = request.message_starts};
  if (request.ignore_eos) {
    for (const int32_t token : tokenizer.end_tokens()) {
      tokens.sampler.logit_biases.push_back(
          {token, -std::numeric_limits<float>::infinity()});
    }
  }
  auto sink = std::make_shared<Sink>(tokenizer, request);
  ASSIGN_OR_RETURN(const RequestId id, engine.Submit(std::move(tokens), sink));
  return absl::WrapUnique(
      new Generation(engine, stopping, id, std::move(sink)));
}

Generation::Generation(Engine& engine, const std::atomic<bool>& stopping,
                       RequestId id, std::shared_ptr<Sink> sink)
    : engine_(engine), stopping_(stopping), id_(id), sink_(std::move(sink)) {}

Generation::~Generation() { engine_.Cancel(id_); }

absl::StatusOr<Finish> Generation::Follow(
    absl::FunctionRef<bool(absl::Span<const Delta>)> reader) {
  while (true) {
    Sink::Unread unread = sink_->Take(kReaderInterval);
    const bool wanted = reader(unread.deltas);
    if (wanted && unread.end) return *std::move(unread.end);
    if (stopping_) return StoppingError();
    if (!wanted) return absl::CancelledError("The answer was broken off.");
  }
}

}  // namespace motley

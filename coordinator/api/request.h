// The one request and the one stream of events, of which gRPC and every HTTP
// dialect are translations.

#ifndef MOTLEY_COORDINATOR_API_REQUEST_H_
#define MOTLEY_COORDINATOR_API_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/units.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/line_filter.h"
#include "coordinator/api/pooling.h"
#include "coordinator/scheduler/token_request.h"
#include "kernels/sampling.h"

namespace motley {

struct ReplyRules;

// Of an HTTP body or a gRPC message.
inline constexpr int64_t kMaxRequestBytes = 64 * kMiB;
inline constexpr int kMaxStopStrings = 256;
inline constexpr int kMaxStopBytes = 4096;

// What holds for a request that does not say otherwise.
struct RequestDefaults {
  struct Message {
    std::string role;
    std::string content;
  };

  SamplerSettings sampler;       // Its seed is not used.
  std::optional<uint64_t> seed;  // Unset, each request gets a random one.
  std::optional<int> max_tokens;
  std::optional<bool> thinking;  // The chat template's `enable_thinking`.
  std::optional<int> reasoning_budget;  // Tokens, before a thought is closed.
  bool thoughts_in_text = false;        // Instead of in Delta::reasoning.
  std::string template_variables;       // A JSON object, or empty.
  std::vector<std::string> stops;
  std::string system;  // For a conversation that does not begin with its own.
  std::vector<Message> opening;  // They follow the system message.
  std::optional<Pooling> pooling = Pooling::kLast;  // A reranker has none.
  int infill_tokens = 2048;  // What /infill keeps around the gap.
};

// Start from Service::NewRequest(), which fills in the defaults and a seed.
struct Request {
  std::vector<int32_t> prompt;
  SamplerSettings sampler;
  // Unset, the answer goes on until it ends or the context is full.
  std::optional<int> max_tokens;
  std::vector<std::string> stops;  // UTF-8.
  bool ignore_eos = false;         // Bans the tokens that end an answer.
  bool cache_prompt = true;
  LineLimits line_limits;
  bool report_progress = false;  // See Delta::progress.
  // What the answer must match, after any thought: at most one of the two.
  std::string grammar;      // GBNF.
  std::string json_schema;  // As JSON.
  // Service::SetChat() sets these. Without `reply`, all the answer is text.
  std::shared_ptr<const ReplyRules> reply;
  std::vector<int> message_starts;
  // Service::SetPrompt() sets these.
  std::vector<PromptImage> images;
  Allowance::Loan image_memory;
};

// A whole call. One that the answer breaks off is never passed on.
struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

struct PromptProgress {
  int total_tokens = 0;
  int done_tokens = 0;  // The cached ones included.
  int cached_tokens = 0;
  absl::Duration time;  // Since the first report.
};

// The next part of an answer. There is one for each token, also for a token
// that ends the answer, and others without a token as needed: at most one of
// `text`, `reasoning` and `call` has anything.
struct Delta {
  std::string text;  // Whole characters. It can lag behind the tokens.
  std::optional<SampledToken> token;
  std::string reasoning;
  std::optional<ToolCall> call;
  // Only on request, before the first token, and with nothing else.
  std::optional<PromptProgress> progress;
};

enum class FinishReason : uint8_t {
  kEndToken,
  kStopString,
  kMaxTokens,  // Or a line limit.
  kContextFull,
};

// How an answer that did not fail ended.
struct Finish {
  FinishReason reason = FinishReason::kEndToken;
  std::string stop;  // Which one, for kStopString.
  int prompt_tokens = 0;
  int cached_tokens = 0;  // The part of the prompt that was not computed.
  int generated_tokens = 0;
  absl::Duration prompt_time;      // From leaving the queue to the first token.
  absl::Duration generation_time;  // From the first token to the last.
  int drafts = 0;                  // That were checked.
  int accepted_drafts = 0;
  int reasoning_tokens = 0;  // A part of `generated_tokens`.
  int calls = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_REQUEST_H_

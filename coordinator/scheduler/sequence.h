#ifndef MOTLEY_COORDINATOR_SCHEDULER_SEQUENCE_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SEQUENCE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "base/range.h"
#include "base/units.h"
#include "coordinator/scheduler/checkpoints.h"
#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/suspicion.h"
#include "coordinator/scheduler/token_request.h"
#include "transport/step.h"

namespace motley {

// A request as the scheduler holds it.
struct Sequence {
  // What it has while it runs.
  struct Seat {
    int slot = -1;
    int64_t first_step = -1;
    PrefixCache::Lease lease;
    int sent = 0;  // Tokens that are cached or in a step, without drafts.
    CheckpointPlan checkpoints;
    int awaited = 0;  // Tokens that a waiting request shares with it.

    int accepted_drafts = 0;      // That the workers have yet to hear of.
    std::vector<int32_t> drafts;  // The model's guesses at what follows.
  };

  static Sequence For(RequestId id, TokenRequest request,
                      std::shared_ptr<TokenSink> sink);

  int size() const { return static_cast<int>(tokens.size()); }
  int generated() const { return size() - prompt_tokens; }
  // With none, the sequence is waiting for its next token.
  int unsent() const { return size() - seat.sent; }
  bool is_reading() const { return unsent() > 1; }
  // Rows until it gives a token, or lets another request start.
  int rows_awaited() const {
    return (seat.awaited > seat.sent ? seat.awaited : size()) - seat.sent;
  }
  // How many more tokens its pages hold.
  int room() const {
    return static_cast<int>(seat.lease.pages.size()) * kPageTokens - size();
  }
  int pages_needed() const { return DivideRoundingUp(size(), kPageTokens); }
  // These tokens may come from the cache. The rest have something to give.
  absl::Span<const int32_t> reusable() const {
    if (!use_cache) return {};
    return absl::MakeSpan(tokens).first(readout ? next_vector : size() - 1);
  }

  // Tells the sink that so many tokens are computed, if that is news.
  void ReportProgress(int done);

  // Of the token at `index`, which may be beyond the end.
  Position PositionOf(int index) const;
  // Adds those tokens' rows, and the embeddings of those that are in images.
  void AppendRows(Range indices, std::vector<StepRow>& rows,
                  std::vector<float>& embeddings) const;
  // What the penalties look at; nothing if there are none.
  std::vector<int32_t> RecentTokens() const;

  RequestId id = 0;
  std::shared_ptr<TokenSink> sink;
  SamplerSettings sampler;
  std::shared_ptr<TokenConstraint> constraint;  // May be null.
  std::optional<int> max_tokens;
  bool use_cache = false;
  int prompt_tokens = 0;
  // The prompt, and the answer so far. Each of an image's tokens is -1 - its
  // id, so that the cache tells images apart.
  std::vector<int32_t> tokens;
  std::vector<PromptImage> images;
  std::vector<int> message_starts;
  std::optional<Readout> readout;
  int next_vector = 0;  // The token whose vector the sink gets next.

  Seat seat;
  DraftOdds odds;
  Suspicion suspicion;

  int cached_tokens = 0;
  int reported_tokens = 0;
  int drafts = 0;
  int accepted_drafts = 0;
  std::optional<absl::Time> started;
  std::optional<absl::Time> first_token_time;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SEQUENCE_H_

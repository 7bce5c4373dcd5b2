#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

// A chat's next turn repeats this prompt up to its last few tokens, which open
// the answer and may be written differently in the history.
constexpr int kUnsteadyTokens = 8;

bool HasPenalties(const SamplerSettings& s) {
  return s.repeat_penalty != 1 || s.frequency_penalty != 0 ||
         s.presence_penalty != 0;
}

}  // namespace

struct Scheduler::Sequence {
  int size() const { return static_cast<int>(tokens.size()); }
  int generated() const { return size() - prompt_tokens; }
  // With none, the sequence is waiting for its next token.
  int unsent() const { return size() - seat.sent; }
  int pages_needed() const { return DivideRoundingUp(size(), kPageTokens); }
  // Where a recurrent model's state is worth saving: where this prompt parts
  // from an earlier one, as a later one may too, and near its end.
  std::array<int, 2> checkpoints_at() const {
    return {seat.known_tokens, std::max(prompt_tokens - kUnsteadyTokens, 0) /
                                   kPageTokens * kPageTokens};
  }

  RequestId id = 0;
  std::shared_ptr<TokenSink> sink;
  SamplerSettings sampler;
  std::optional<int> max_tokens;
  bool use_cache = false;
  int prompt_tokens = 0;
  std::vector<int32_t> tokens;  // The prompt, and the answer so far.

  // What it has while it runs.
  struct Seat {
    int slot = -1;
    std::vector<int32_t> pages;
    int sent = 0;             // Tokens that are cached or in a step.
    int announced_pages = 0;  // Pages that the workers have been told of.
    int published_pages = 0;
    PrefixId published = PrefixId::kEmpty;
    int32_t restore_checkpoint = kNoCheckpoint;
    int known_tokens = 0;  // That the pool had seen when it started.
  } seat;

  int cached_tokens = 0;
  std::optional<absl::Time> started;
  std::optional<absl::Time> first_token;
};

Scheduler::Scheduler(const Limits& limits)
    : limits_(limits), pool_(limits.pages, limits.checkpoints) {
  for (int slot = limits.slots - 1; slot >= 0; --slot) {
    free_slots_.push_back(slot);
  }
}

Scheduler::~Scheduler() = default;

SchedulerLoad Scheduler::load() const {
  return {
      .running_requests = static_cast<int>(running_.size()),
      .waiting_requests = static_cast<int>(waiting_.size()),
      .cache_tokens_in_use = (limits_.pages - pool_.available()) * kPageTokens,
      .steps_in_flight = static_cast<int>(in_flight_.size()),
      .prompt_tokens = prompt_tokens_,
      .generated_tokens = generated_tokens_};
}

absl::StatusOr<RequestId> Scheduler::Submit(TokenRequest request,
                                            std::shared_ptr<TokenSink> sink) {
  RETURN_IF_ERROR(
      CheckRequest(request, limits_.vocabulary, limits_.sequence_tokens));
  if (waiting_.size() >= kMaxWaiting) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d requests are already waiting. Try again later.", kMaxWaiting));
  }
  waiting_.push_back({.id = ++requests_made_,
                      .sink = std::move(sink),
                      .sampler = std::move(request.sampler),
                      .max_tokens = request.max_tokens,
                      .use_cache = request.cache_prompt,
                      .prompt_tokens = static_cast<int>(request.prompt.size()),
                      .tokens = std::move(request.prompt)});
  return requests_made_;
}

void Scheduler::Cancel(RequestId id) {
  End(id, EndCause::kError, absl::CancelledError("The request was cancelled."));
}

std::optional<Step> Scheduler::NextStep() {
  if (!StepIsDue()) return std::nullopt;
  GrowRunning();

  Step step = {.epoch = epoch_, .id = steps_made_};
  std::vector<Sequence*> members;
  const auto has_room = [&] {
    return std::ssize(step.rows) < limits_.step_rows;
  };
  const auto add = [&](Sequence& sequence) {
    AddRows(sequence, step);
    members.push_back(&sequence);
  };

  // Each lane gets a part of the generating sequences, so that all stages work.
  const auto generating = std::ranges::count_if(
      running_, [](const Sequence& s) { return s.unsent() <= 1; });
  const auto part = DivideRoundingUp(generating, limits_.lanes);
  for (Sequence& s : running_) {
    if (s.unsent() == 1 && std::ssize(members) < part && has_room()) add(s);
  }
  for (Sequence& s : running_) {
    if (s.unsent() > 1 && has_room()) add(s);
  }
  // A request starts only in a step that has room for it. So the checkpoint
  // that it found is restored before any other step can overwrite it.
  while (has_room() && AdmitNext()) add(running_.back());
  if (members.empty()) return std::nullopt;

  std::vector<Expected>& expected = in_flight_.emplace_back();
  for (size_t i = 0; i < members.size(); ++i) {
    Sequence& s = *members[i];
    if (s.use_cache) PublishPages(s, step.sequences[i]);
    expected.push_back({s.id, s.unsent() == 0 ? s.size() : 0});
  }
  ++steps_made_;
  return step;
}

// Each lane should always have a step. More than that would only cut work into
// smaller batches and make tokens wait, so one is queued only while prompts are
// all there is and one has a whole chunk ready.
bool Scheduler::StepIsDue() const {
  if (std::ssize(in_flight_) < limits_.lanes) return true;
  if (std::ssize(in_flight_) >= limits_.max_steps_in_flight) return false;
  bool whole_chunk = false;
  for (const Sequence& s : running_) {
    if (s.unsent() <= 1) return false;
    whole_chunk = whole_chunk || s.unsent() >= limits_.step_rows;
  }
  return whole_chunk;
}

void Scheduler::GrowRunning() {
  for (auto s = running_.begin(); s != running_.end(); ++s) {
    if (std::ssize(s->seat.pages) == s->pages_needed()) continue;
    while (pool_.available() == 0) {
      const auto youngest = std::prev(running_.end());
      Vacate(*youngest);
      waiting_.splice(waiting_.begin(), running_, youngest);
      if (youngest == s) return;
    }
    s->seat.pages.push_back(pool_.Take());
  }
}

bool Scheduler::AdmitNext() {
  if (waiting_.empty() || free_slots_.empty()) return false;
  Sequence& s = waiting_.front();
  // The last token is always computed, for its logits.
  const PagePool::Match match =
      s.use_cache ? pool_.Find(absl::MakeSpan(s.tokens).first(s.size() - 1))
                  : PagePool::Match{};
  const int known_pages = static_cast<int>(match.pages.size());
  // A page is left for each running request, or this one would be put back at
  // once.
  if (pool_.CountIdle(match) + s.pages_needed() - known_pages +
          std::ssize(running_) >
      pool_.available()) {
    return false;
  }

  pool_.Hold(match);
  s.seat = {.slot = free_slots_.back(),
            .pages = match.pages,
            .sent = known_pages * kPageTokens,
            .published_pages = known_pages,
            .published = match.prefix,
            .restore_checkpoint = match.checkpoint,
            .known_tokens = match.known_tokens};
  free_slots_.pop_back();
  while (std::ssize(s.seat.pages) < s.pages_needed()) {
    s.seat.pages.push_back(pool_.Take());
  }
  if (!s.started) {
    s.started = absl::Now();
    s.cached_tokens = s.seat.sent;
  }
  running_.splice(running_.end(), waiting_, waiting_.begin());
  return true;
}

void Scheduler::AddRows(Sequence& sequence, Step& step) {
  Sequence::Seat& seat = sequence.seat;
  const int room = limits_.step_rows - static_cast<int>(step.rows.size());
  int end = std::min(sequence.size(), seat.sent + room);
  if (limits_.checkpoints > 0 && sequence.use_cache) {
    for (const int at : sequence.checkpoints_at()) {
      if (seat.sent < at) end = std::min(end, at);
    }
  }

  StepSequence& part = step.sequences.emplace_back();
  part.slot = seat.slot;
  part.first_page = seat.announced_pages;
  part.pages.assign(seat.pages.begin() + part.first_page, seat.pages.end());
  part.restore_checkpoint =
      std::exchange(seat.restore_checkpoint, kNoCheckpoint);
  part.first_index = seat.sent;
  part.rows = end - seat.sent;
  if (end == sequence.size()) {
    part.output_rows = 1;
    part.sampler = sequence.sampler;
    if (HasPenalties(part.sampler)) {
      const int window = std::min(part.sampler.penalty_window, end);
      part.recent_tokens.assign(sequence.tokens.end() - window,
                                sequence.tokens.end());
    }
  }
  for (int i = seat.sent; i < end; ++i) {
    step.rows.push_back({sequence.tokens[i], {{i, i, i}}});
  }
  prompt_tokens_ +=
      std::max(std::min(end, sequence.prompt_tokens) - seat.sent, 0);
  seat.announced_pages = static_cast<int>(seat.pages.size());
  seat.sent = end;
}

void Scheduler::PublishPages(Sequence& sequence, StepSequence& part) {
  Sequence::Seat& seat = sequence.seat;
  for (int& page = seat.published_pages; page < seat.sent / kPageTokens;
       ++page) {
    seat.published = pool_.Publish(
        seat.published,
        absl::MakeSpan(sequence.tokens).subspan(size_t{kPageTokens} * page),
        seat.pages[page]);
  }
  if (limits_.checkpoints > 0 &&
      absl::c_linear_search(sequence.checkpoints_at(), seat.sent)) {
    part.save_checkpoint = pool_.ClaimCheckpoint(seat.published);
  }
}

absl::Status Scheduler::Complete(const StepResult& result) {
  if (result.epoch != epoch_) return absl::OkStatus();
  if (in_flight_.empty() || result.id != steps_made_ - std::ssize(in_flight_) ||
      result.sequences.size() != in_flight_.front().size()) {
    return absl::InternalError(
        absl::StrFormat("the result of step %d came out of turn", result.id));
  }
  for (size_t i = 0; i < result.sequences.size(); ++i) {
    Deliver(in_flight_.front()[i], result.sequences[i]);
  }
  in_flight_.pop_front();
  return absl::OkStatus();
}

void Scheduler::Deliver(const Expected& expected,
                        const SequenceResult& result) {
  // A request that was put back while its token was on the way may ask for the
  // same one again. The first to arrive counts.
  Sequence* s = Find(expected.id);
  if (s == nullptr || s->size() != expected.tokens) return;
  if (result.tokens.empty()) {
    End(s->id, EndCause::kError, {result.error_code, result.error});
    return;
  }

  if (!s->first_token) s->first_token = absl::Now();
  bool wanted = true;
  if (s->max_tokens != 0) {
    s->tokens.push_back(result.tokens.front().token);
    ++generated_tokens_;
    wanted = s->sink->OnToken(result.tokens.front());
  }
  if (!wanted) {
    End(s->id, EndCause::kSinkStopped, absl::OkStatus());
  } else if (s->generated() == s->max_tokens) {
    End(s->id, EndCause::kMaxTokens, absl::OkStatus());
  } else if (s->size() == limits_.sequence_tokens) {
    End(s->id, EndCause::kContextFull, absl::OkStatus());
  }
}

void Scheduler::Restart(const absl::Status& error) {
  while (!running_.empty()) End(running_.front().id, EndCause::kError, error);
  pool_ = PagePool(limits_.pages, limits_.checkpoints);
  in_flight_.clear();
  ++epoch_;
}

void Scheduler::FailWaiting(const absl::Status& error) {
  while (!waiting_.empty()) End(waiting_.front().id, EndCause::kError, error);
}

void Scheduler::Vacate(Sequence& sequence) {
  if (sequence.seat.slot < 0) return;
  pool_.Release(sequence.seat.pages);
  free_slots_.push_back(sequence.seat.slot);
  sequence.seat = {};
}

void Scheduler::End(RequestId id, EndCause cause, const absl::Status& error) {
  Sequence* s = Find(id);
  if (s == nullptr) return;
  Queue& queue = s->seat.slot < 0 ? waiting_ : running_;
  Vacate(*s);
  const absl::Time now = absl::Now();
  const absl::Time first_token = s->first_token.value_or(now);
  s->sink->OnEnd({.cause = cause,
                  .error = error,
                  .prompt_tokens = s->prompt_tokens,
                  .cached_tokens = s->cached_tokens,
                  .generated_tokens = s->generated(),
                  .prompt_time = first_token - s->started.value_or(now),
                  .generation_time = now - first_token});
  queue.erase(std::ranges::find(queue, id, &Sequence::id));
}

Scheduler::Sequence* Scheduler::Find(RequestId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    const auto found = std::ranges::find(*queue, id, &Sequence::id);
    if (found != queue->end()) return &*found;
  }
  return nullptr;
}

}  // namespace motley

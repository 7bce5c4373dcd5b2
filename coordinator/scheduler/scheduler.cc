#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/scheduler/step_builder.h"

namespace motley {
namespace {

SlotLoad SlotLoadOf(const Sequence& s, bool busy) {
  return {busy, s.id, s.prompt_tokens, s.cached_tokens, s.generated()};
}

bool IsSpoiled(const SequenceResult& result) {
  return result.error_code != absl::StatusCode::kOk &&
         result.error_code != absl::StatusCode::kOutOfRange;
}

}  // namespace

Scheduler::Scheduler(const Limits& limits) : limits_(limits), cache_(limits) {
  ClearSlots();
}

void Scheduler::ClearSlots() {
  free_slots_.clear();
  for (int slot = limits_.slots - 1; slot >= 0; --slot) {
    free_slots_.push_back(slot);
  }
  totals_.slots.assign(limits_.slots, {});
}

SchedulerLoad Scheduler::load() const {
  SchedulerLoad load = totals_;
  load.running_requests = static_cast<int>(running_.size());
  load.waiting_requests = static_cast<int>(waiting_.size());
  load.cache_tokens_in_use = (limits_.pages - cache_.available()) * kPageTokens;
  load.spilled_bytes = cache_.host_bytes();
  load.steps_in_flight = static_cast<int>(in_flight_.size());
  for (const Sequence& s : running_) {
    load.slots[s.seat.slot] = SlotLoadOf(s, /*busy=*/true);
  }
  return load;
}

absl::StatusOr<RequestId> Scheduler::Submit(TokenRequest request,
                                            std::shared_ptr<TokenSink> sink) {
  RETURN_IF_ERROR(
      CheckRequest(request, limits_.vocabulary, limits_.sequence_tokens));
  if (request.readout && request.readout->kind == Readout::kLogits &&
      limits_.logit_rows == 0) {
    return absl::InvalidArgumentError("The plan has no room to read logits.");
  }
  if (std::ssize(waiting_) >= limits_.max_waiting + std::ssize(free_slots_)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d requests are already waiting. Try again later.", waiting_.size()));
  }
  waiting_.push_back(
      Sequence::For(++requests_made_, std::move(request), std::move(sink)));
  waiting_.back().odds = latest_odds_.Handed();
  return requests_made_;
}

void Scheduler::Cancel(RequestId id) {
  End(id, EndCause::kError, absl::CancelledError("The request was cancelled."));
}

std::optional<Step> Scheduler::NextStep() {
  if (!StepIsDue()) return std::nullopt;
  GrowRunning();

  // A suspect has the workers to itself.
  const auto alone = [](const Sequence& s) { return s.suspicion.runs_alone(); };
  auto suspect = std::ranges::find_if(running_, alone);
  const bool suspect_waits = !waiting_.empty() && alone(waiting_.front());
  if (suspect != running_.end() || suspect_waits) {
    if (!in_flight_.empty()) return std::nullopt;
    if (!epoch_has_result_ && running_.empty()) return Probe();
    if (suspect == running_.end() &&
        Admit(waiting_.begin(), cache_.Find(waiting_.front().reusable()))) {
      suspect = std::prev(running_.end());
    }
  } else {
    AdmitWaiting();
  }

  StepBuilder builder(limits_, draft_policy_, cache_, running_);
  if (suspect != running_.end()) {
    builder.AddRows(*suspect, limits_.step_rows);
  } else {
    builder.AddStreams();
    builder.AddPrompts(pace_);
  }
  if (builder.members().empty()) return std::nullopt;
  return Launch(builder);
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
    if (s->room() >= 0) continue;
    while (cache_.available() == 0) {
      const auto youngest = std::prev(running_.end());
      Vacate(*youngest);
      waiting_.splice(waiting_.begin(), running_, youngest);
      if (youngest == s) return;
    }
    cache_.Grow(s->seat.lease);
  }
}

void Scheduler::AdmitWaiting() {
  if (free_slots_.empty() &&
      std::ranges::none_of(running_, &Sequence::is_reading)) {
    return;
  }
  int promised_slots = 0;
  for (auto next = waiting_.begin();
       next != waiting_.end() && promised_slots < limits_.slots;) {
    const auto s = next++;
    if (s->suspicion.runs_alone()) return;
    const PrefixCache::Match match = cache_.Find(s->reusable());
    if (AwaitsAnother(*s, match.tokens)) {
      ++promised_slots;
    } else if (promised_slots >= std::ssize(free_slots_) || !Admit(s, match)) {
      return;
    }
  }
}

// Whether a running sequence is about to compute the same start. That one then
// hurries, and saves its state where the two part.
bool Scheduler::AwaitsAnother(const Sequence& sequence, int cached_tokens) {
  bool awaits = false;
  const absl::Span<const int32_t> tokens = sequence.reusable();
  for (Sequence& other : running_) {
    if (!other.use_cache || !other.is_reading()) continue;
    const int shared = PageEdgeBefore(static_cast<int>(
        std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin()));
    Sequence::Seat& seat = other.seat;
    if (shared <= seat.sent || shared - cached_tokens < kRedoneTokens) continue;
    if (limits_.checkpoints > 0) seat.checkpoints.AddFork(shared, seat.sent);
    if (seat.awaited <= seat.sent || shared < seat.awaited) {
      seat.awaited = shared;
    }
    awaits = true;
  }
  return awaits;
}

bool Scheduler::Admit(Queue::iterator sequence,
                      const PrefixCache::Match& match) {
  Sequence& s = *sequence;
  // A page is left for each running request, or this one would be put back at
  // once.
  if (free_slots_.empty() ||
      s.pages_needed() - match.held_pages + std::ssize(running_) >
          cache_.available()) {
    return false;
  }
  s.seat = {.slot = free_slots_.back(),
            .first_step = steps_made_,
            .lease = cache_.Hold(match, s.pages_needed()),
            .sent = match.tokens};
  free_slots_.pop_back();
  if (s.use_cache && limits_.checkpoints > 0) {
    s.seat.checkpoints = CheckpointPlan({.resumed = match.tokens,
                                         .known = match.known_tokens,
                                         .prompt = s.prompt_tokens,
                                         .size = s.size(),
                                         .message_starts = s.message_starts},
                                        limits_);
  }
  if (!s.started) {
    s.started = absl::Now();
    s.cached_tokens = s.seat.sent;
    totals_.cached_tokens += s.cached_tokens;
    s.sink->OnProgress(s.cached_tokens, s.cached_tokens);
  }
  running_.splice(running_.end(), waiting_, sequence);
  return true;
}

Step Scheduler::Launch(StepBuilder& builder) {
  Step step = builder.Finish(embeddings_);
  step.epoch = epoch_;
  step.id = steps_made_++;
  Flight& flight = in_flight_.emplace_back(Flight{.sent = absl::Now()});
  flight.fetches_pages =
      std::ranges::count(step.copies, PageCopy::To::kPool, &PageCopy::to) > 0;
  DraftPolicy::Timing timing = {.rows = static_cast<int>(step.rows.size())};
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const Sequence& s = *builder.members()[i];
    const StepSequence& part = step.sequences[i];
    flight.sequences.push_back(
        {.id = s.id,
         .seat = s.seat.first_step,
         .tokens = part.output_rows > 0 ? s.size() : 0,
         .drafts = part.draft_rows,
         .vectors = {s.seat.sent - part.readout_rows, s.seat.sent},
         .rows = {part.first_index, s.seat.sent}});
    if (part.rows > part.output_rows) flight.prompt_rows += part.rows;
    timing.drafts += part.draft_rows;
    timing.draft_rounds = std::max(timing.draft_rounds, part.wanted_drafts);
    totals_.prompt_tokens +=
        std::max(std::min(s.seat.sent, s.prompt_tokens) - part.first_index, 0);
    totals_.draft_steps += part.draft_rows > 0 ? 1 : 0;
    totals_.longest_sequence = std::max(totals_.longest_sequence, s.size());
  }
  if (flight.prompt_rows == 0) flight.timing = timing;
  ++totals_.steps;
  totals_.step_sequences += std::ssize(step.sequences);
  return step;
}

absl::Status Scheduler::Complete(const StepResult& result) {
  if (result.epoch != epoch_) return absl::OkStatus();
  if (in_flight_.empty() || result.id != steps_made_ - std::ssize(in_flight_) ||
      result.sequences.size() != in_flight_.front().sequences.size()) {
    return absl::InternalError(
        absl::StrFormat("the result of step %d came out of turn", result.id));
  }
  Flight flight = std::move(in_flight_.front());
  in_flight_.pop_front();
  epoch_has_result_ = true;
  Observe(flight, result);
  for (size_t i = 0; i < result.sequences.size(); ++i) {
    Deliver(flight.sequences[i], result.sequences[i]);
  }
  return absl::OkStatus();
}

void Scheduler::Observe(Flight& flight, const StepResult& result) {
  if (flight.fetches_pages) return;
  const absl::Duration busy = absl::Nanoseconds(result.busy_nanoseconds);
  pace_.Observe(flight.prompt_rows, busy);
  if (!flight.timing) return;
  // The round trip also counts the links, but with several lanes it is mostly
  // the wait behind other steps.
  const absl::Duration taken =
      limits_.lanes == 1 ? absl::Now() - flight.sent : busy;
  flight.timing->drafting = absl::Nanoseconds(result.drafting_nanoseconds);
  flight.timing->checking = taken - flight.timing->drafting;
  draft_policy_.Observe(*flight.timing);
}

void Scheduler::Deliver(const Expected& expected,
                        const SequenceResult& result) {
  // There is no telling since when a device has computed wrongly, or for whom.
  if (IsSpoiled(result)) cache_.Distrust();
  Sequence* s = Find(expected.id);
  if (s == nullptr) return;
  s->suspicion.NoteProgress(expected.rows);
  s->ReportProgress(expected.rows.end);
  // A request that was put back while its result was on the way may ask for the
  // same again. The first to arrive counts.
  if (s->size() == expected.tokens) {
    DeliverTokens(*s, expected, result);
  } else if (IsSpoiled(result)) {
    End(s->id, EndCause::kError, {result.error_code, result.error});
  } else if (expected.vectors.size() > 0) {
    DeliverVectors(*s, expected.vectors, result.readout);
  }
}

void Scheduler::DeliverVectors(Sequence& sequence, Range indices,
                               absl::Span<const float> vectors) {
  const size_t width = vectors.size() / indices.size();
  while (indices.Contains(sequence.next_vector)) {
    const size_t row = sequence.next_vector++ - indices.begin;
    if (!sequence.sink->OnVector(vectors.subspan(row * width, width))) {
      return End(sequence.id, EndCause::kSinkStopped, absl::OkStatus());
    }
  }
  if (sequence.next_vector == sequence.size()) {
    End(sequence.id, EndCause::kMaxTokens, absl::OkStatus());
  }
}

void Scheduler::DeliverTokens(Sequence& sequence, const Expected& expected,
                              const SequenceResult& result) {
  const int accepted = result.accepted_drafts();
  sequence.odds.Record(expected.drafts, accepted);
  latest_odds_ = sequence.odds;
  sequence.drafts += expected.drafts;
  totals_.drafts += expected.drafts;
  if (sequence.seat.first_step == expected.seat) {
    sequence.seat.sent += accepted;
    sequence.seat.accepted_drafts = accepted;
    sequence.seat.drafts = result.drafts;
  }

  for (const SampledToken& token : result.tokens) {
    if (const std::optional<EndCause> cause = Append(sequence, token)) {
      return End(sequence.id, *cause, absl::OkStatus());
    }
    if (&token == &result.tokens.back()) break;
    ++sequence.accepted_drafts;
    ++totals_.accepted_drafts;
  }
  if (sequence.constraint &&
      result.error_code == absl::StatusCode::kOutOfRange) {
    const absl::Status error = sequence.constraint->status();
    End(sequence.id, error.ok() ? EndCause::kNothingAllowed : EndCause::kError,
        error);
  } else if (result.error_code != absl::StatusCode::kOk) {
    End(sequence.id, EndCause::kError, {result.error_code, result.error});
  }
}

// Passes a token on, and says if that ends the request.
std::optional<EndCause> Scheduler::Append(Sequence& sequence,
                                          const SampledToken& token) {
  if (!sequence.first_token_time) sequence.first_token_time = absl::Now();
  if (sequence.max_tokens == 0) return EndCause::kMaxTokens;
  sequence.tokens.push_back(token.token);
  if (sequence.constraint) sequence.constraint->Accept(token.token);
  ++totals_.generated_tokens;
  if (!sequence.sink->OnToken(token)) return EndCause::kSinkStopped;
  if (sequence.generated() == sequence.max_tokens) return EndCause::kMaxTokens;
  if (sequence.size() == limits_.sequence_tokens) return EndCause::kContextFull;
  return std::nullopt;
}

bool Scheduler::Restart(Blame blame) {
  if (blame == Blame::kStepsInFlight) Accuse();
  for (Sequence& s : running_) Vacate(s);
  waiting_.splice(waiting_.begin(), running_);
  waiting_.sort([](const Sequence& a, const Sequence& b) {
    return std::pair(!a.suspicion.runs_alone(), a.id) <
           std::pair(!b.suspicion.runs_alone(), b.id);
  });
  if (limits_.host_memory_lasts) {
    // A result can overtake a member that is still saving. The next one cannot.
    cache_.Salvage(static_cast<int>(in_flight_.size()) + 1);
  } else {
    cache_ = PrefixCache(limits_);
  }
  in_flight_.clear();
  epoch_has_result_ = false;
  ++epoch_;

  const auto guilty = std::ranges::find_if(
      waiting_, [](const Sequence& s) { return s.suspicion.is_guilty(); });
  if (guilty == waiting_.end()) return false;
  End(guilty->id, EndCause::kError,
      absl::InternalError(
          "The workers failed at the same token of this request several times, "
          "so it was given up. Other requests go on; the server's log has the "
          "fault."));
  return true;
}

// A step of nobody's, which shows that the workers are sound before a request
// is held to account.
Step Scheduler::Probe() {
  PrefixCache::Lease lease = cache_.Hold({}, 1);
  StepSequence part = {.rows = 1, .output_rows = 1};
  cache_.Announce(lease, part);
  cache_.Release(lease);
  in_flight_.push_back({.sequences = {{}}});
  return {.epoch = epoch_,
          .id = steps_made_++,
          .sequences = {part},
          .rows = {{}},
          .copies = cache_.Seal()};
}

void Scheduler::Accuse() {
  const bool telling = epoch_has_result_ && in_flight_.size() == 1 &&
                       in_flight_.front().sequences.size() == 1;
  for (Sequence& s : running_) {
    std::optional<Range> rows;
    for (const Flight& flight : in_flight_) {
      const auto part =
          std::ranges::find(flight.sequences, s.id, &Expected::id);
      if (part == flight.sequences.end()) continue;
      rows = {rows.value_or(part->rows).begin, part->rows.end};
    }
    if (rows) s.suspicion.NoteCrash(*rows, telling);
  }
}

void Scheduler::Replan(const Limits& limits) {
  Restart(Blame::kNobody);
  limits_ = limits;
  cache_ = PrefixCache(limits);
  ClearSlots();
  pace_ = {};
  draft_policy_ = {};
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Sequence& s = *next++;
    s.suspicion = {};  // The device that is left out was the likelier cause.
    const absl::Status fit = CheckFit(s);
    if (fit.ok()) continue;
    if (s.generated() > 0) {
      End(s.id, EndCause::kContextFull, absl::OkStatus());
    } else {
      End(s.id, EndCause::kError, fit);
    }
  }
}

absl::Status Scheduler::CheckFit(const Sequence& sequence) const {
  if (sequence.readout == Readout::kLogits && limits_.logit_rows == 0) {
    return absl::UnavailableError("The new plan has no room to read logits.");
  }
  if (sequence.size() + (sequence.readout ? 0 : 1) <= limits_.sequence_tokens) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrFormat(
      "The prompt has %d tokens, and the devices that still work hold a "
      "context of %d. Shorten it, or try again when all are back.",
      sequence.size(), limits_.sequence_tokens));
}

void Scheduler::FailAll(const absl::Status& error) {
  while (!running_.empty()) End(running_.front().id, EndCause::kError, error);
  while (!waiting_.empty()) End(waiting_.front().id, EndCause::kError, error);
}

void Scheduler::Vacate(Sequence& sequence) {
  if (sequence.seat.slot < 0) return;
  totals_.slots[sequence.seat.slot] = SlotLoadOf(sequence, /*busy=*/false);
  cache_.Release(sequence.seat.lease);
  free_slots_.push_back(sequence.seat.slot);
  sequence.seat = {};
}

void Scheduler::End(RequestId id, EndCause cause, const absl::Status& error) {
  Sequence* s = Find(id);
  if (s == nullptr) return;
  Queue& queue = s->seat.slot < 0 ? waiting_ : running_;
  Vacate(*s);
  const absl::Time now = absl::Now();
  const absl::Time first_token = s->first_token_time.value_or(now);
  const TokenOutcome outcome = {
      .cause = cause,
      .error = error,
      .prompt_tokens = s->prompt_tokens,
      .cached_tokens = s->cached_tokens,
      .generated_tokens = s->generated(),
      .prompt_time = first_token - s->started.value_or(now),
      .generation_time = now - first_token,
      .drafts = s->drafts,
      .accepted_drafts = s->accepted_drafts};
  ++totals_.ended_requests;
  totals_.ended_prompt_tokens +=
      std::max(s->reported_tokens - s->cached_tokens, 0);
  totals_.ended_generated_tokens += s->generated();
  totals_.prompt_seconds += absl::ToDoubleSeconds(outcome.prompt_time);
  totals_.generation_seconds += absl::ToDoubleSeconds(outcome.generation_time);
  s->sink->OnEnd(outcome);
  queue.erase(std::ranges::find(queue, id, &Sequence::id));
}

Sequence* Scheduler::Find(RequestId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    const auto found = std::ranges::find(*queue, id, &Sequence::id);
    if (found != queue->end()) return &*found;
  }
  return nullptr;
}

}  // namespace motley

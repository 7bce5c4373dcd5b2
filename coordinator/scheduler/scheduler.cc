#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/scheduler/ngram.h"
#include "coordinator/scheduler/step_masks.h"

namespace motley {
namespace {

SlotLoad SlotLoadOf(const Sequence& s, bool busy) {
  return {busy, s.id, s.prompt_tokens, s.cached_tokens, s.generated()};
}

}  // namespace

Scheduler::Scheduler(const Limits& limits)
    : limits_(limits), pool_(limits.pages, limits.checkpoints) {
  for (int slot = limits.slots - 1; slot >= 0; --slot) {
    free_slots_.push_back(slot);
  }
  totals_.slots.resize(limits.slots);
}

SchedulerLoad Scheduler::load() const {
  SchedulerLoad load = totals_;
  load.running_requests = static_cast<int>(running_.size());
  load.waiting_requests = static_cast<int>(waiting_.size());
  load.cache_tokens_in_use = (limits_.pages - pool_.available()) * kPageTokens;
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

  // Each lane gets a part of the generating sequences, so that all stages work.
  const auto generating = static_cast<int>(std::ranges::count_if(
      running_, [](const Sequence& s) { return s.unsent() <= 1; }));
  const int part = DivideRoundingUp(generating, limits_.lanes);
  // With more rows than kDecodeRows, drafts would cost as much as they gain.
  Forming forming = {
      .step = {.epoch = epoch_, .id = steps_made_},
      .generating = std::max(part, 1),
      .spare_drafts = std::max(
          std::min(kDecodeRows, limits_.step_rows) - std::max(part, 1), 0),
      .spare_logit_rows = limits_.logit_rows};
  embeddings_.clear();

  const bool suspect_waits =
      !waiting_.empty() && waiting_.front().suspicion.runs_alone();
  if (suspect_waits && !epoch_has_result_ && running_.empty()) {
    return in_flight_.empty() ? std::optional(Probe()) : std::nullopt;
  }
  if (TrySuspect(forming)) {
    if (forming.members.empty()) return std::nullopt;
    Launch(forming);
    return std::move(forming.step);
  }
  for (Sequence& s : running_) {
    if (s.unsent() == 1 && std::ssize(forming.members) < part) {
      AddRows(s, forming);
    }
  }
  for (Sequence& s : running_) {
    if (s.unsent() > 1) AddRows(s, forming);
  }
  // A request starts only in a step that has room for it. So the checkpoint
  // that it found is restored before any other step can overwrite it.
  while (std::ssize(forming.step.rows) < limits_.step_rows &&
         (limits_.logit_rows == 0 || forming.spare_logit_rows > 0) &&
         !waiting_.empty() && !waiting_.front().suspicion.runs_alone() &&
         AdmitNext()) {
    AddRows(running_.back(), forming);
  }
  if (forming.members.empty()) return std::nullopt;
  Launch(forming);
  return std::move(forming.step);
}

// Whether a suspect has the workers to itself. Its rows are then added, unless
// it must wait.
bool Scheduler::TrySuspect(Forming& forming) {
  const auto alone = [](const Sequence& s) { return s.suspicion.runs_alone(); };
  auto suspect = std::ranges::find_if(running_, alone);
  if (suspect == running_.end()) {
    if (waiting_.empty() || !alone(waiting_.front())) return false;
    if (!in_flight_.empty()) return true;
    if (!AdmitNext()) return false;
    suspect = std::prev(running_.end());
  }
  if (in_flight_.empty()) AddRows(*suspect, forming);
  return true;
}

// A step of nobody's, which shows that the workers are sound before a request
// is held to account.
Step Scheduler::Probe() {
  const int32_t page = pool_.Take();
  pool_.Release({page});
  in_flight_.push_back({.sequences = {{}}});
  return {.epoch = epoch_,
          .id = steps_made_++,
          .sequences = {{.pages = {page}, .rows = 1, .output_rows = 1}},
          .rows = {{}}};
}

void Scheduler::Launch(Forming& forming) {
  Step& step = forming.step;
  step.activations = embeddings_;
  Flight flight = {.sent = absl::Now()};
  DraftPolicy::Timing timing = {.rows = static_cast<int>(step.rows.size())};
  bool has_prompt = false;
  for (size_t i = 0; i < forming.members.size(); ++i) {
    Sequence& s = *forming.members[i];
    StepSequence& part = step.sequences[i];
    if (s.use_cache) PublishPages(s, part);
    flight.sequences.push_back(
        {.id = s.id,
         .seat = s.seat.first_step,
         .tokens = part.output_rows > 0 ? s.size() : 0,
         .drafts = part.draft_rows,
         .vectors = {s.seat.sent - part.readout_rows, s.seat.sent},
         .rows = {part.first_index, s.seat.sent}});
    has_prompt = has_prompt || part.rows > part.output_rows;
    timing.drafts += part.draft_rows;
    totals_.draft_steps += part.draft_rows > 0 ? 1 : 0;
    totals_.longest_sequence = std::max(totals_.longest_sequence, s.size());
    timing.draft_rounds = std::max(timing.draft_rounds, part.wanted_drafts);
  }
  if (!has_prompt) flight.timing = timing;
  in_flight_.push_back(std::move(flight));
  ++steps_made_;
  ++totals_.steps;
  totals_.step_sequences += std::ssize(step.sequences);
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
    if (std::ssize(s->seat.pages) >= s->pages_needed()) continue;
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
  const PagePool::Match match =
      s.use_cache ? pool_.Find(absl::MakeSpan(s.tokens).first(s.reusable()))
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
            .first_step = steps_made_,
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
    totals_.cached_tokens += s.cached_tokens;
    s.sink->OnProgress(s.cached_tokens, s.cached_tokens);
  }
  running_.splice(running_.end(), waiting_, waiting_.begin());
  return true;
}

int Scheduler::ChunkEnd(const Sequence& sequence,
                        const Forming& forming) const {
  const int sent = sequence.seat.sent;
  const int room =
      limits_.step_rows - static_cast<int>(forming.step.rows.size());
  int end = std::min(sequence.size(), sent + room);
  if (limits_.checkpoints > 0 && sequence.use_cache) {
    for (const int at : sequence.checkpoints_at()) {
      if (sent < at) end = std::min(end, at);
    }
  }
  if (sequence.readout == Readout::kLogits) {
    end = std::min(
        end, std::max(sent, sequence.next_vector) + forming.spare_logit_rows);
  }
  return end;
}

// As many as there is room for, which may be none.
void Scheduler::AddRows(Sequence& sequence, Forming& forming) {
  Sequence::Seat& seat = sequence.seat;
  const int end = ChunkEnd(sequence, forming);
  if (end == seat.sent) return;
  forming.members.push_back(&sequence);
  StepSequence& part = forming.step.sequences.emplace_back(
      StepSequence{.slot = seat.slot,
                   .restore_checkpoint =
                       std::exchange(seat.restore_checkpoint, kNoCheckpoint),
                   .accepted_drafts = std::exchange(seat.accepted_drafts, 0),
                   .first_index = seat.sent,
                   .rows = end - seat.sent});
  sequence.AppendRows({seat.sent, end}, forming.step.rows, embeddings_);

  if (sequence.readout) {
    part.readout = *sequence.readout;
    part.readout_rows = std::clamp(end - sequence.next_vector, 0, part.rows);
    if (part.readout == Readout::kLogits) {
      forming.spare_logit_rows -= part.readout_rows;
    }
  } else if (end == sequence.size()) {
    part.output_rows = 1;
    part.sampler = sequence.sampler;
    part.recent_tokens = sequence.RecentTokens();
    if (limits_.draft_rows > 0) {
      AddDrafts(sequence, forming, part);
    } else {
      std::vector<int32_t> none;
      part.masks =
          MasksFor(sequence.constraint.get(), limits_.vocabulary, none);
    }
  }

  part.first_page =
      std::exchange(seat.announced_pages, static_cast<int>(seat.pages.size()));
  part.pages.assign(seat.pages.begin() + part.first_page, seat.pages.end());
  totals_.prompt_tokens +=
      std::max(std::min(end, sequence.prompt_tokens) - seat.sent, 0);
  seat.sent = end;
}

int Scheduler::DepthFor(const Sequence& sequence, int generating) const {
  const int most =
      std::clamp(kDecodeRows / generating - 1, 0, limits_.draft_rows);
  return std::max(draft_policy_.Depth(sequence.odds, generating, most),
                  std::min(limits_.least_drafts, most));
}

// Adds the drafts to check now, and asks the model for the next ones.
void Scheduler::AddDrafts(Sequence& sequence, Forming& forming,
                          StepSequence& part) {
  std::vector<StepRow>& rows = forming.step.rows;
  const int depth = DepthFor(sequence, forming.generating);
  std::vector<int32_t> drafts = std::exchange(sequence.seat.drafts, {});
  if (!limits_.model_drafts && part.rows == 1) {
    drafts = GuessFromRepeats(sequence.tokens, depth);
  }
  drafts.resize(TakeRoom(
      sequence, std::min({static_cast<int>(drafts.size()), forming.spare_drafts,
                          limits_.step_rows - static_cast<int>(rows.size())})));
  part.masks = MasksFor(sequence.constraint.get(), limits_.vocabulary, drafts);
  for (const int32_t token : drafts) {
    rows.push_back(
        {token, sequence.PositionOf(part.first_index + part.rows++)});
    if (!part.recent_tokens.empty()) part.recent_tokens.push_back(token);
  }
  part.draft_rows = static_cast<int>(drafts.size());
  part.output_rows += part.draft_rows;
  forming.spare_drafts -= part.draft_rows;

  if (limits_.model_drafts) {
    part.wanted_drafts =
        TakeRoom(sequence, part.draft_rows + depth) - part.draft_rows;
  }
}

// Takes pages for up to so many guesses, and returns for how many it has. They
// stop short of the answer's last token, and push no running request out.
int Scheduler::TakeRoom(Sequence& sequence, int guesses) {
  guesses = std::min(
      {guesses, limits_.sequence_tokens - sequence.size() - 1,
       sequence.max_tokens.value_or(INT_MAX) - sequence.generated() - 1});
  std::vector<int32_t>& pages = sequence.seat.pages;
  const auto room = [&] {
    return static_cast<int>(pages.size()) * kPageTokens - sequence.size();
  };
  if (room() < guesses && pool_.available() > std::ssize(running_)) {
    pages.push_back(pool_.Take());
  }
  return std::clamp(guesses, 0, room());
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
      result.sequences.size() != in_flight_.front().sequences.size()) {
    return absl::InternalError(
        absl::StrFormat("the result of step %d came out of turn", result.id));
  }
  Flight flight = std::move(in_flight_.front());
  in_flight_.pop_front();
  epoch_has_result_ = true;
  if (flight.timing) {
    // The round trip also counts the links, but with several lanes it is mostly
    // the wait behind other steps.
    const absl::Duration taken =
        limits_.lanes == 1 ? absl::Now() - flight.sent
                           : absl::Nanoseconds(result.busy_nanoseconds);
    flight.timing->drafting = absl::Nanoseconds(result.drafting_nanoseconds);
    flight.timing->checking = taken - flight.timing->drafting;
    draft_policy_.Observe(*flight.timing);
  }
  for (size_t i = 0; i < result.sequences.size(); ++i) {
    // A request that was put back while its result was on the way may ask for
    // the same again. The first to arrive counts.
    const Expected& expected = flight.sequences[i];
    Sequence* s = Find(expected.id);
    if (s == nullptr) continue;
    s->suspicion.NoteProgress(expected.rows);
    s->ReportProgress(expected.rows.end);
    if (expected.vectors.size() > 0) {
      DeliverVectors(*s, expected.vectors, result.sequences[i].readout);
    } else if (s->size() == expected.tokens) {
      DeliverTokens(*s, expected, result.sequences[i]);
    }
  }
  return absl::OkStatus();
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
  pool_ = PagePool(limits_.pages, limits_.checkpoints);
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
  pool_ = PagePool(limits.pages, limits.checkpoints);
  free_slots_.clear();
  for (int slot = limits.slots - 1; slot >= 0; --slot) {
    free_slots_.push_back(slot);
  }
  totals_.slots.assign(limits.slots, {});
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
  FailWaiting(error);
}

void Scheduler::FailWaiting(const absl::Status& error) {
  while (!waiting_.empty()) End(waiting_.front().id, EndCause::kError, error);
}

void Scheduler::Vacate(Sequence& sequence) {
  if (sequence.seat.slot < 0) return;
  totals_.slots[sequence.seat.slot] = SlotLoadOf(sequence, /*busy=*/false);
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

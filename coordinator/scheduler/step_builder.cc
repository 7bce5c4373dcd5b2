#include "coordinator/scheduler/step_builder.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/units.h"
#include "coordinator/scheduler/ngram.h"
#include "coordinator/scheduler/step_masks.h"

namespace motley {

// Each lane gets a part of the streams, so that all stages work. With more rows
// than kDecodeRows, drafts would cost as much as they gain.
StepBuilder::StepBuilder(const SchedulerLimits& limits,
                         const DraftPolicy& draft_policy, PrefixCache& cache,
                         std::list<Sequence>& running)
    : limits_(limits),
      draft_policy_(draft_policy),
      cache_(cache),
      running_(running),
      streams_(static_cast<int>(
          std::ranges::count(running, false, &Sequence::is_reading))),
      lane_streams_(std::max(DivideRoundingUp(streams_, limits.lanes), 1)),
      spare_drafts_(
          std::max(std::min(kDecodeRows, limits.step_rows) - lane_streams_, 0)),
      spare_logit_rows_(limits.logit_rows) {}

void StepBuilder::AddStreams() {
  for (Sequence& s : running_) {
    if (s.unsent() == 1 && std::ssize(members_) < lane_streams_) AddRows(s, 1);
  }
}

void StepBuilder::AddPrompts(const PromptPace& pace) {
  std::vector<Sequence*> prompts;
  int room = 0;
  for (Sequence& s : running_) {
    if (!s.is_reading()) continue;
    prompts.push_back(&s);
    room = std::min(room + s.unsent(), spare_rows());
  }
  if (room == 0) return;
  if (streams_ > 0) room = pace.RoomFor(room);

  const Sequence* oldest = prompts.front();
  int reserved = std::min(oldest->unsent(), DivideRoundingUp(room, 2));
  const int kept = spare_rows() - room;
  std::ranges::stable_sort(prompts, {}, &Sequence::rows_awaited);
  for (Sequence* s : prompts) {
    if (s == oldest) reserved = 0;
    AddRows(*s, spare_rows() - kept - reserved);
  }
}

int StepBuilder::ChunkEnd(const Sequence& sequence, int most) const {
  const int sent = sequence.seat.sent;
  int end = std::min({sequence.size(), sent + std::min(most, spare_rows()),
                      sequence.seat.checkpoints.After(sent)});
  if (sequence.readout == Readout::kLogits) {
    end =
        std::min(end, std::max(sent, sequence.next_vector) + spare_logit_rows_);
  }
  return end;
}

void StepBuilder::AddRows(Sequence& sequence, int most) {
  Sequence::Seat& seat = sequence.seat;
  const int end = ChunkEnd(sequence, most);
  if (end <= seat.sent) return;
  members_.push_back(&sequence);
  StepSequence& part = step_.sequences.emplace_back(
      StepSequence{.slot = seat.slot,
                   .accepted_drafts = std::exchange(seat.accepted_drafts, 0),
                   .first_index = seat.sent,
                   .rows = end - seat.sent});
  sequence.AppendRows({seat.sent, end}, step_.rows, embeddings_);

  if (sequence.readout) {
    part.readout = *sequence.readout;
    part.readout_rows = std::clamp(end - sequence.next_vector, 0, part.rows);
    if (part.readout == Readout::kLogits) {
      spare_logit_rows_ -= part.readout_rows;
    }
  } else if (end == sequence.size()) {
    part.output_rows = 1;
    part.sampler = sequence.sampler;
    part.recent_tokens = sequence.RecentTokens();
    if (limits_.draft_rows > 0) {
      AddDrafts(sequence, part);
    } else {
      std::vector<int32_t> none;
      part.masks =
          MasksFor(sequence.constraint.get(), limits_.vocabulary, none);
    }
  }
  cache_.Announce(seat.lease, part);
  seat.sent = end;
}

int StepBuilder::DepthFor(const Sequence& sequence) const {
  const int most =
      std::clamp(kDecodeRows / lane_streams_ - 1, 0, limits_.draft_rows);
  return std::max(draft_policy_.Depth(sequence.odds, lane_streams_, most),
                  std::min(limits_.least_drafts, most));
}

// Adds the drafts to check now, and asks the model for the next ones.
void StepBuilder::AddDrafts(Sequence& sequence, StepSequence& part) {
  const int depth = DepthFor(sequence);
  std::vector<int32_t> drafts = std::exchange(sequence.seat.drafts, {});
  if (!limits_.model_drafts && part.rows == 1) {
    drafts = GuessFromRepeats(sequence.tokens, depth);
  }
  // Only a row that is no draft leaves a state to save.
  const int before_checkpoint =
      sequence.seat.checkpoints.After(sequence.size()) - sequence.size() - 1;
  drafts.resize(TakeRoom(
      sequence, std::min({static_cast<int>(drafts.size()), spare_drafts_,
                          spare_rows(), before_checkpoint})));
  part.masks = MasksFor(sequence.constraint.get(), limits_.vocabulary, drafts);
  for (const int32_t token : drafts) {
    step_.rows.push_back(
        {token, sequence.PositionOf(part.first_index + part.rows++)});
    if (!part.recent_tokens.empty()) part.recent_tokens.push_back(token);
  }
  part.draft_rows = static_cast<int>(drafts.size());
  part.output_rows += part.draft_rows;
  spare_drafts_ -= part.draft_rows;

  if (limits_.model_drafts) {
    part.wanted_drafts =
        TakeRoom(sequence, part.draft_rows + depth) - part.draft_rows;
  }
}

// Takes pages for up to so many guesses, and returns for how many it has. They
// stop short of the answer's last token, and push no running request out.
int StepBuilder::TakeRoom(Sequence& sequence, int guesses) {
  guesses = std::min(
      {guesses, limits_.sequence_tokens - sequence.size() - 1,
       sequence.max_tokens.value_or(INT_MAX) - sequence.generated() - 1});
  if (sequence.room() < guesses && cache_.available() > std::ssize(running_)) {
    cache_.Grow(sequence.seat.lease);
  }
  return std::clamp(guesses, 0, sequence.room());
}

Step StepBuilder::Finish(std::vector<float>& embeddings) {
  step_.copies = cache_.Seal();
  for (size_t i = 0; i < members_.size(); ++i) {
    Sequence& s = *members_[i];
    if (!s.use_cache) continue;
    cache_.Publish(s.seat.lease, absl::MakeSpan(s.tokens).first(s.seat.sent));
    if (const auto occasion = s.seat.checkpoints.At(s.seat.sent)) {
      step_.sequences[i].save_checkpoint =
          cache_.ClaimCheckpoint(s.seat.lease, *occasion);
    }
  }
  embeddings = std::move(embeddings_);
  step_.activations = embeddings;
  return std::move(step_);
}

}  // namespace motley

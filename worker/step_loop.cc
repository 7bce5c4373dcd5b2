#include "worker/step_loop.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "base/progress.h"
#include "base/status.h"
#include "kernels/scans.h"

namespace motley {
namespace {

constexpr size_t kMostSlices = 1 << 15;

void SignSpoiledRows(int stage, absl::Span<const float> stream, Step& step) {
  const size_t width = stream.size() / step.rows.size();
  for (StepSequence& s : step.sequences) {
    if (s.spoiled_stage < 0 && !AllFinite(stream.first(s.rows * width))) {
      s.spoiled_stage = stage;
    }
    stream.remove_prefix(s.rows * width);
  }
}

// Where a token is drawn the sampler decides, since a NaN in a draft that is
// not accepted does no harm.
void SignSpoiledResults(int stage, const Step& step,
                        std::vector<SequenceResult>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const StepSequence& s = step.sequences[i];
    SequenceResult& result = results[i];
    const bool spoiled =
        s.output_rows > 0 ? result.error_code == absl::StatusCode::kInternal
                          : s.spoiled_stage >= 0 || !AllFinite(result.readout);
    if (!spoiled) continue;
    result.error_code = absl::StatusCode::kInternal;
    result.spoiled_stage = s.spoiled_stage >= 0 ? s.spoiled_stage : stage;
  }
}

}  // namespace

StepLoop::StepLoop(std::unique_ptr<Stage> stage, Links links)
    : stage_(std::move(stage)), links_(std::move(links)) {}

absl::Status StepLoop::Run() {
  for (;;) {
    ASSIGN_OR_RETURN(const Bytes message,
                     links_.input->Receive(absl::InfiniteFuture()));
    ASSIGN_OR_RETURN(Step step, ParseStep(message));
    if (step.epoch == links_.epoch) RETURN_IF_ERROR(RunStep(std::move(step)));
  }
}

StepLoop::Totals StepLoop::totals() const {
  const absl::MutexLock lock(&mutex_);
  Totals totals = totals_;
  if (busy_since_) totals.busy += absl::Now() - *busy_since_;
  totals.computing = busy_since_.has_value();
  if (const Board* board = links_.board) {
    totals.round = std::atomic_ref(board->seats[board->own].round);
  }
  return totals;
}

std::vector<StepLoop::Slice> StepLoop::TakeSlices() {
  const absl::MutexLock lock(&mutex_);
  return std::exchange(slices_, {});
}

void StepLoop::Count(const Slice& slice) {
  NoteProgress();
  const absl::MutexLock lock(&mutex_);
  busy_since_.reset();
  totals_.busy += slice.length;
  totals_.rows += slice.rows;
  ++totals_.steps;
  totals_.loans = stage_->loan_totals();
  if (links_.traces && slices_.size() < kMostSlices) slices_.push_back(slice);
}

absl::Status StepLoop::RunStep(Step step) {
  const absl::Span<const float> input = std::exchange(step.activations, {});
  for (const std::unique_ptr<Channel>& next : links_.ahead) {
    RETURN_IF_ERROR(Send(*next, step, absl::InfiniteFuture()));
  }
  step.activations = input;
  std::unique_lock<Turn> turn;
  if (links_.turn) turn = std::unique_lock(*links_.turn);
  const absl::Time start = absl::Now();
  {
    const absl::MutexLock lock(&mutex_);
    busy_since_ = start;
  }
  ASSIGN_OR_RETURN(Stage::Output output, stage_->Run(step));
  const absl::Duration busy = absl::Now() - start;
  Count({step.id, start, busy, static_cast<int>(step.rows.size()),
         static_cast<int>(step.sequences.size())});
  // Sending may wait for the next stage, which may be waiting for its turn.
  turn = {};

  if (!output.stream.empty()) {
    SignSpoiledRows(links_.stage, output.stream, step);
  }
  SignSpoiledResults(links_.stage, step, output.results);
  step.activations = output.stream;
  step.busy_nanoseconds += absl::ToInt64Nanoseconds(busy);
  const StepResult result = {step.epoch, step.id, std::move(output.results),
                             step.busy_nanoseconds,
                             absl::ToInt64Nanoseconds(output.drafting_time)};
  for (const std::unique_ptr<Channel>& next : links_.outputs) {
    RETURN_IF_ERROR(stage_->is_last()
                        ? Send(*next, result, absl::InfiniteFuture())
                        : Send(*next, step, absl::InfiniteFuture()));
  }
  return absl::OkStatus();
}

}  // namespace motley

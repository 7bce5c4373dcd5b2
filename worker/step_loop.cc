#include "worker/step_loop.h"

#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"

namespace motley {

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
  return totals;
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
  {
    const absl::MutexLock lock(&mutex_);
    busy_since_.reset();
    totals_.busy += busy;
    totals_.rows += std::ssize(step.rows);
    ++totals_.steps;
    totals_.loans = stage_->loan_totals();
  }
  // Sending may wait for the next stage, which may be waiting for its turn.
  turn = {};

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

// The two messages that drive a model. A Step goes from the coordinator through
// every stage, and a StepResult comes back from the last.
//
// Prompt chunks, decoding and the checking of drafts are all the same thing: a
// flat batch of rows. Every change to a cache travels in a step too, so each
// stage sees the same changes in the same order, however many are in flight.

#ifndef MOTLEY_TRANSPORT_STEP_H_
#define MOTLEY_TRANSPORT_STEP_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/operands.h"
#include "kernels/sampling.h"
#include "transport/channel.h"
#include "transport/packed_mask.h"

namespace motley {

inline constexpr int32_t kNoCheckpoint = -1;
// In place of a token: the row's embedding comes with the step.
inline constexpr int32_t kEmbeddedRow = -1;

// What is wanted of some rows in place of a token.
enum class Readout : uint8_t {
  kHidden,  // The last layer's result, normed.
  kLogits,
};

// One sequence's part in a step, in the order in which a stage acts on it.
struct StepSequence {
  bool operator==(const StepSequence&) const = default;

  // Names a page table and a recurrent state.
  int32_t slot = 0;
  // These replace the page table from entry `first_page` on.
  int32_t first_page = 0;
  std::vector<int32_t> pages;
  // Loaded into the slot before any row of the step is computed.
  int32_t restore_checkpoint = kNoCheckpoint;
  // How many draft rows of the slot's last step turned out right, and now
  // enter its recurrent state.
  int32_t accepted_drafts = 0;

  // The sequence's rows follow those of the one before it. They have the cache
  // indices from `first_index` on; at 0 the slot starts anew.
  int32_t first_index = 0;
  int32_t rows = 0;
  // So many of the last rows are drafts, and leave the recurrent state alone.
  int32_t draft_rows = 0;
  // Saved from the slot after all rows of the step are computed.
  int32_t save_checkpoint = kNoCheckpoint;

  // A token is sampled after each of so many of the last rows: none, or the
  // drafts and the row before them.
  int32_t output_rows = 0;
  SamplerSettings sampler;
  // What the penalties look at, if there are any, and then the drafts.
  std::vector<int32_t> recent_tokens;
  // The tokens that each output row may give, if the answer is constrained.
  std::vector<PackedMask> masks;
  // The model's drafter then guesses at so many more. They need pages too.
  int32_t wanted_drafts = 0;

  // Instead of any of that, so many of the last rows may be read out.
  int32_t readout_rows = 0;
  Readout readout = Readout::kHidden;

  // The first stage that passed on a NaN for it, if any.
  int32_t spoiled_stage = -1;
};

// Copies a page between the pool and host memory, in every layer.
struct PageCopy {
  enum class To : int32_t { kHost, kPool };

  bool operator==(const PageCopy&) const = default;

  To to = To::kHost;
  int32_t page = 0;
  int32_t host_page = 0;
};

struct StepRow {
  bool operator==(const StepRow&) const = default;

  int32_t token = 0;
  // Equal to the cache index until an image has come.
  Position position;
};

struct Step {
  bool operator==(const Step&) const = default;

  // Raised whenever workers are started again, so that what is left over from
  // before can be told apart.
  uint32_t epoch = 0;
  int64_t id = 0;
  std::vector<StepSequence> sequences;
  std::vector<StepRow> rows;
  // Into the first stage, a vector for each kEmbeddedRow. Between stages, the
  // residual stream of every row. Not owned.
  absl::Span<const float> activations;
  int64_t busy_nanoseconds = 0;  // Of the stages that it has passed.
  // Made in order, before all else. No page of the pool is in more than three.
  std::vector<PageCopy> copies;
};

struct SequenceResult {
  bool operator==(const SequenceResult&) const = default;
  int accepted_drafts() const {
    return tokens.empty() ? 0 : static_cast<int>(tokens.size()) - 1;
  }

  // One for each output row, up to the first that differs from the next row's
  // draft. So they are what decoding one by one would have given.
  std::vector<SampledToken> tokens;
  std::vector<int32_t> drafts;  // Guesses at what follows them.
  // Unless kOk, this sequence cannot go on. The others can. kOutOfRange means
  // that a mask and the biases left no token.
  absl::StatusCode error_code = absl::StatusCode::kOk;
  std::string error;
  std::vector<float> readout;  // A vector for each row that was read out.
  int32_t spoiled_stage = -1;  // If the error is a NaN, the stage that made it.
};

struct StepResult {
  bool operator==(const StepResult&) const = default;

  uint32_t epoch = 0;
  int64_t id = 0;
  std::vector<SequenceResult> sequences;  // In the step's order.
  int64_t busy_nanoseconds = 0;
  int64_t drafting_nanoseconds = 0;  // A part of that.
};

absl::Status Send(Channel& channel, const Step& step, absl::Time deadline);
absl::Status Send(Channel& channel, const StepResult& result,
                  absl::Time deadline);

// The step's activations point into `message`. Only the form is checked.
absl::StatusOr<Step> ParseStep(Bytes message);
absl::StatusOr<StepResult> ParseStepResult(Bytes message);

// Bounds on the messages, for sizing channels. Masks come on top.
int64_t MaxStepBytes(int sequences, int rows, int pages_per_sequence,
                     int activations_per_row);
int64_t MaxStepResultBytes(int tokens, int64_t readout_floats);

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_STEP_H_

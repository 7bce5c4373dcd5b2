// The delta net's convolution. A thread takes one channel of a run of rows.
//
// Only a sequence's first run reaches back into the state, so the thread that
// has it also writes the new state, and the other runs can go at the same time.

#include "base/range.h"
#include "base/units.h"
#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

constexpr int kRunRows = 8;
constexpr int kMaxPast = kMaxConvTaps - 1;
static_assert(kRunRows >= kMaxPast);

// Rows `run` of one channel. `earlier` is just past the inputs that came before
// them, and null if those count as 0.
__device__ __forceinline__ void Filter(ConstMatrix in, ConstMatrix taps,
                                       int channel, Range run,
                                       const float* earlier, Matrix out) {
  const int past = taps.rows - 1;
  const float* inputs = in.row(run.begin) + channel;
  const float* last_tap = taps.row(past) + channel;
  float* outputs = out.row(run.begin) + channel;

  // All loads come first, so that they wait for memory together.
  float weights[kMaxConvTaps];  // By the age of the input.
  float window[kMaxPast + kRunRows];
#pragma unroll
  for (int age = 0; age <= kMaxPast; ++age) {
    weights[age] = age <= past ? last_tap[-age * in.cols] : 0;
  }
  const int known = earlier == nullptr ? 0 : past;
#pragma unroll
  for (int age = 1; age <= kMaxPast; ++age) {
    window[kMaxPast - age] = age <= known ? earlier[-age * in.cols] : 0;
  }
#pragma unroll
  for (int t = 0; t < kRunRows; ++t) {
    window[kMaxPast + t] = t < run.size() ? inputs[t * in.cols] : 0;
  }

#pragma unroll
  for (int t = 0; t < kRunRows; ++t) {
    if (t >= run.size()) break;
    float sum = 0;
#pragma unroll
    for (int age = 0; age <= kMaxPast; ++age) {
      // A weight of 0 would not stop an older NaN.
      if (age <= past)
        sum = fmaf(weights[age], window[kMaxPast + t - age], sum);
    }
    outputs[t * in.cols] = Silu(sum);
  }
}

// Moves the sequence's rows into one channel's state and log, which begin at
// `kept`. The inputs that came before those rows end at `earlier`.
__device__ __forceinline__ void KeepLatest(ConstMatrix in, int past,
                                           int channel,
                                           const SequenceRows& sequence,
                                           const float* earlier, float* kept) {
  const float* added = in.row(sequence.first_draft()) + channel;
  const int rows = sequence.rows.size() - sequence.drafts;
  const int known = earlier == nullptr ? min(rows, past) : past;
  float latest[kMaxPast];
#pragma unroll
  for (int age = 1; age <= kMaxPast; ++age) {
    const float* from = age <= rows ? added : earlier;
    const int back = age <= rows ? age : age - rows;
    latest[age - 1] = age <= known ? from[-back * in.cols] : 0;
  }
#pragma unroll
  for (int age = 1; age <= kMaxPast; ++age) {
    if (age <= past) kept[(past - age) * in.cols] = latest[age - 1];
  }
#pragma unroll 1
  for (int draft = 0; draft < sequence.drafts; ++draft) {
    kept[(past + draft) * in.cols] = added[draft * in.cols];
  }
}

// blockIdx.y counts the sequences' first runs, and then cuts the step's rows
// into runs for all that those leave.
__global__ void __launch_bounds__(256, 3)
    ConvolveKernel(Batch batch, ConstMatrix in, ConstMatrix taps, Matrix states,
                   Matrix out) {
  const int channel = static_cast<int>(Item());
  if (channel >= in.cols) return;
  const int cut = static_cast<int>(blockIdx.y) - batch.sequence_count;
  if (cut < 0) {
    const SequenceRows sequence = batch.sequences[blockIdx.y];
    const auto [begin, end] = sequence.rows;
    const int past = taps.rows - 1;
    float* kept = past > 0 ? states.row(sequence.slot) + channel : nullptr;
    const float* earlier = past > 0 && sequence.first_index > 0
                               ? kept + (past + sequence.accepted) * in.cols
                               : nullptr;
    Filter(in, taps, channel, {begin, min(begin + kRunRows, end)}, earlier,
           out);
    if (past > 0) KeepLatest(in, past, channel, sequence, earlier, kept);
    return;
  }
#pragma unroll 1
  for (int s = 0; s < batch.sequence_count; ++s) {
    const auto [begin, end] = batch.sequences[s].rows;
    const Range run = {max(cut * kRunRows, begin + kRunRows),
                       min((cut + 1) * kRunRows, end)};
    if (run.size() <= 0) continue;
    Filter(in, taps, channel, run, in.row(run.begin) + channel, out);
  }
}

}  // namespace

void Convolve(Device& device, const Batch& batch, ConstMatrix in,
              ConstMatrix taps, Matrix states, Matrix out) {
  const int longest = in.rows - (batch.sequence_count - 1);
  Grid grid = GridFor(in.cols);
  grid.blocks.y = batch.sequence_count;
  if (longest > kRunRows) grid.blocks.y += DivideRoundingUp(in.rows, kRunRows);
  Launch(device, ConvolveKernel, grid, batch, in, taps, states, out);
}

}  // namespace motley::cuda

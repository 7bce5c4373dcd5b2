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

// One channel of one sequence.
struct Channel {
  __device__ int past() const { return taps.rows - 1; }

  // Of the input `age` rows before the sequence's next.
  __device__ float& Kept(int age) const {
    return states.row(sequence.slot)[(past() - age) * in.cols + index];
  }

  // `row` may be up to past() rows before the sequence's first in this step.
  __device__ float Input(int row) const {
    if (row >= sequence.rows.begin) return in.row(row)[index];
    return sequence.first_index == 0 ? 0 : Kept(sequence.rows.begin - row);
  }

  __device__ void Filter(Range run, Matrix out) const {
    // All loads come first, so that they wait for memory together.
    float weights[kMaxConvTaps];  // By the age of the input.
    float window[kMaxPast + kRunRows];
#pragma unroll
    for (int age = 0; age <= kMaxPast; ++age) {
      weights[age] = age <= past() ? taps.row(past() - age)[index] : 0;
    }
#pragma unroll
    for (int t = -kMaxPast; t < kRunRows; ++t) {
      const bool needed = t >= -past() && t < run.size();
      window[kMaxPast + t] = needed ? Input(run.begin + t) : 0;
    }
#pragma unroll
    for (int t = 0; t < kRunRows; ++t) {
      if (t >= run.size()) break;
      float sum = 0;
#pragma unroll
      for (int age = 0; age <= kMaxPast; ++age) {
        if (age > past()) continue;  // Zero times an older NaN is NaN.
        sum = fmaf(weights[age], window[kMaxPast + t - age], sum);
      }
      out.row(run.begin + t)[index] = Silu(sum);
    }
  }

  __device__ void KeepLatest() const {
    float latest[kMaxPast];
#pragma unroll
    for (int age = 1; age <= kMaxPast; ++age) {
      latest[age - 1] = age <= past() ? Input(sequence.rows.end - age) : 0;
    }
#pragma unroll
    for (int age = 1; age <= kMaxPast; ++age) {
      if (age <= past()) Kept(age) = latest[age - 1];
    }
  }

  SequenceRows sequence;
  int index;
  ConstMatrix in, taps;
  Matrix states;
};

// blockIdx.y counts the sequences' first runs, and then cuts the step's rows
// into runs for all that those leave.
__global__ void __launch_bounds__(256)
    ConvolveKernel(Batch batch, ConstMatrix in, ConstMatrix taps, Matrix states,
                   Matrix out) {
  const int index = static_cast<int>(Item());
  if (index >= in.cols) return;
  const int cut = static_cast<int>(blockIdx.y) - batch.sequence_count;
  if (cut < 0) {
    const Channel channel = {batch.sequences[blockIdx.y], index, in, taps,
                             states};
    const Range rows = channel.sequence.rows;
    channel.Filter({rows.begin, min(rows.begin + kRunRows, rows.end)}, out);
    channel.KeepLatest();
    return;
  }
  for (int s = 0; s < batch.sequence_count; ++s) {
    const Channel channel = {batch.sequences[s], index, in, taps, states};
    const Range rows = channel.sequence.rows;
    const Range run = {max(cut * kRunRows, rows.begin + kRunRows),
                       min((cut + 1) * kRunRows, rows.end)};
    if (run.size() > 0) channel.Filter(run, out);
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

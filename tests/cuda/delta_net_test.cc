#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "tests/cuda/card_test.h"
#include "worker/layers/layers.h"

namespace motley {
namespace {

using ::testing::Each;
using ::testing::IsNan;
using ::testing::Not;

class DeltaNetTest : public CardTest {};
MOTLEY_ON_EACH_CARD(DeltaNetTest);

struct Schedule {
  // For each step, how many rows each sequence has in it.
  std::vector<std::vector<int>> steps;
  // Up to so many of those are drafts, and a wrong draft follows them.
  int right_drafts = 0;

  int log_room() const { return right_drafts > 0 ? right_drafts + 1 : 0; }
};

// Runs `step(batch, inputs)` for each step, and returns the rows that it gives,
// sequence by sequence. A sequence's inputs do not depend on the schedule. Slot
// 0 stays unused, and the others are dealt out backwards.
Values RunSteps(Harness& h, const Schedule& schedule, int cols, auto step) {
  const int count = static_cast<int>(schedule.steps.front().size());
  std::vector<int> done(count);
  std::vector<SequenceRows> last(count);
  const int wrong = schedule.right_drafts > 0 ? 1 : 0;
  std::vector<Values> outputs(count);
  for (const std::vector<int>& lengths : schedule.steps) {
    std::vector<SequenceRows> sequences;
    Values inputs;
    int rows = 0;
    for (int s = 0; s < count; ++s) {
      if (lengths[s] == 0) continue;
      last[s] = sequences.emplace_back(SequenceRows{
          .rows = {rows, rows + lengths[s] + wrong},
          .slot = count - s,
          .first_index = done[s],
          .drafts = std::min(lengths[s] - 1, schedule.right_drafts) + wrong,
          .accepted = std::max(last[s].drafts - 1, 0),
          .log = 1 - last[s].log});
      for (int t = 0; t < lengths[s] + wrong; ++t, ++rows) {
        const Values row =
            RandomFloats(cols, t < lengths[s] ? 1000 * s + done[s]++ : 999, 2);
        inputs.insert(inputs.end(), row.begin(), row.end());
      }
    }
    const Batch batch = {h.Put(sequences), static_cast<int>(sequences.size())};
    const Matrix out = step(batch, ConstMatrix{inputs.data(), rows, cols});
    for (const SequenceRows& sequence : sequences) {
      const Values got =
          h.Get(out.Rows({sequence.rows.begin, sequence.rows.end - wrong}));
      Values& output = outputs[count - sequence.slot];
      output.insert(output.end(), got.begin(), got.end());
    }
  }
  Values all;
  for (const Values& o : outputs) all.insert(all.end(), o.begin(), o.end());
  return all;
}

// The same 24, 3 and 12 rows. Long steps have runs that straddle sequences, and
// sequences shorter than the convolution.
const Schedule& LongSteps() {
  static const Schedule steps = {{{19, 1, 9}, {5, 2, 3}}};
  return steps;
}
const Schedule& ShortSteps() {
  static const Schedule steps = {
      {{8, 0, 0}, {1, 1, 6}, {7, 0, 1}, {2, 2, 4}, {6, 0, 1}}};
  return steps;
}
const Schedule& StepsAlone() {
  static const Schedule steps = {{{3, 0, 0},
                                  {5, 0, 0},
                                  {8, 0, 0},
                                  {8, 0, 0},
                                  {0, 3, 0},
                                  {0, 0, 8},
                                  {0, 0, 1},
                                  {0, 0, 3}}};
  return steps;
}

// Columns `cols` of `host`, on the device.
Matrix PutColumns(Harness& h, ConstMatrix host, Range cols) {
  Values values;
  for (int t = 0; t < host.rows; ++t) {
    values.insert(values.end(), host.row(t) + cols.begin,
                  host.row(t) + cols.end);
  }
  return h.Put(values, cols.size());
}

Values Convolved(Harness& h, int taps, int channels, const Schedule& schedule) {
  const Matrix weights = h.Put(RandomFloats(taps * channels, taps), channels);
  const Matrix states =
      taps + schedule.log_room() > 1
          ? h.Blank(4, (taps - 1 + schedule.log_room()) * channels)
          : Matrix{nullptr, 4, 0};
  return RunSteps(h, schedule, channels, [&](Batch batch, ConstMatrix in) {
    const Matrix out = h.Blank(in.rows, channels);
    h->Convolve(batch, PutColumns(h, in, {0, channels}), weights, states, out);
    return out;
  });
}

TEST_P(DeltaNetTest, Convolves) {
  const struct {
    int taps, channels;
  } shapes[] = {{1, 24}, {2, 7}, {4, 264}, {8, 40}};
  for (const auto& c : shapes) {
    SCOPED_TRACE(c.taps);
    const auto check = [&](const Schedule& schedule) {
      return Check(2e-6, [&](Harness& h) {
        return Convolved(h, c.taps, c.channels, schedule);
      });
    };
    EXPECT_EQ(check(LongSteps()), check({LongSteps().steps, 5}));
    EXPECT_EQ(check(ShortSteps()), check(StepsAlone()));
  }
}

TEST_P(DeltaNetTest, ANanLastsAsLongAsTheConvolution) {
  Harness h = Card();
  Values in(20, 1);
  in[6] = NAN;
  const Matrix out = h.Blank(20, 1);
  h->Convolve({h.Put<SequenceRows>({{{0, 20}, 0, 0}}), 1}, h.Put(in, 1),
              h.Put({1, 1, 1}, 1), h.Blank(1, 2), out);
  const Values got = h.Get(out);
  for (int t = 0; t < 20; ++t) {
    EXPECT_EQ(std::isnan(got[t]), t >= 6 && t < 9) << t;
  }
}

struct Heads {
  int channels() const { return (2 * keys + values) * size; }
  int state_floats() const { return values * size * size; }
  Matrix BlankStates(Harness& h, const Schedule& schedule) const {
    return h.Blank(4, state_floats() + schedule.log_room() * 2 * values *
                                           DeltaChange::Floats(size));
  }

  int keys, values, size;
};

// Decays from almost none to almost all, and both ends of the softplus.
const float* AlphaBias(Harness& h) { return h.Put<float>({0, 40, -25, 1}); }
const float* DecayRate(Harness& h) {
  return h.Put<float>({-0.1F, -0.01F, -1, -5});
}

// Prompts and decoding have kernels of their own, which must agree on the order
// of the state. So both are held to the reference's.
Values WithState(Harness& h, Values results, Matrix states, Heads heads) {
  EXPECT_THAT(h.Get(states.row(1) - 8, 8), Each(IsNan()));  // Of slot 0.
  const Values state = h.Get(states.row(1), heads.state_floats());
  results.insert(results.end(), state.begin(), state.end());
  return results;
}

Values Recalled(Harness& h, Heads heads, const Schedule& schedule) {
  const Matrix states = heads.BlankStates(h, schedule);
  const int alpha = heads.channels();
  const int beta = alpha + heads.values;
  const int cols = beta + heads.values;
  const Values results =
      RunSteps(h, schedule, cols, [&](Batch batch, ConstMatrix in) {
        const Matrix out = h.Blank(in.rows, heads.values * heads.size);
        h->DeltaRule(
            batch,
            {heads.keys, heads.values, heads.size, 1e-6F,
             PutColumns(h, in, {0, alpha}), PutColumns(h, in, {alpha, beta}),
             PutColumns(h, in, {beta, cols}), AlphaBias(h), DecayRate(h)},
            states, out);
        return out;
      });
  return WithState(h, results, states, heads);
}

TEST_P(DeltaNetTest, FollowsTheDeltaRule) {
  for (const Heads heads : {Heads{2, 4, 8}, {1, 2, 40}, {1, 1, 128}}) {
    SCOPED_TRACE(heads.size);
    Check(5e-6, [&](Harness& h) { return Recalled(h, heads, LongSteps()); });
  }
  for (const Heads heads : {Heads{1, 1, 136}, {1, 1, kMaxDeltaHeadSize}}) {
    SCOPED_TRACE(heads.size);
    Check(5e-6, [&](Harness& h) { return Recalled(h, heads, {{{2}, {2}}}); });
  }
}

TEST_P(DeltaNetTest, DraftsEnterTheStateOnlyIfTheyAreAccepted) {
  // A head of 136 takes several blocks. After the last step nothing is pending.
  for (const Heads heads : {Heads{2, 4, 8}, {1, 1, 136}}) {
    SCOPED_TRACE(heads.size);
    const auto check = [&](int right_drafts) {
      return Check(5e-6, [&](Harness& h) {
        return Recalled(h, heads, {{{9, 2}, {3, 0}, {1, 1}}, right_drafts});
      });
    };
    EXPECT_EQ(check(4), check(0));
  }
}

TEST_P(DeltaNetTest, AShortStepDoesNotDependOnItsBatch) {
  Harness h = Card();
  EXPECT_EQ(Recalled(h, {1, 2, 16}, ShortSteps()),
            Recalled(h, {1, 2, 16}, StepsAlone()));
}

TEST_P(DeltaNetTest, ZerosStayZerosAndNansSpread) {
  // A query, a key, a value, alpha and beta.
  const auto result = [&](float filler, int nan_at) {
    Harness h = Card();
    Values values(26, filler);
    if (nan_at >= 0) values[nan_at] = NAN;
    const ConstMatrix in = {values.data(), 1, 26};
    const Matrix out = h.Blank(1, 8);
    h->DeltaRule({h.Put<SequenceRows>({{{0, 1}, 0, 0}}), 1},
                 {1, 1, 8, 1e-6F, PutColumns(h, in, {0, 24}),
                  PutColumns(h, in, {24, 25}), PutColumns(h, in, {25, 26}),
                  AlphaBias(h), DecayRate(h)},
                 h.Blank(1, 64), out);
    return h.Get(out);
  };
  EXPECT_THAT(result(0, -1), Each(0));
  EXPECT_THAT(result(1, -1), Each(Not(IsNan())));
  for (const int nan_at : {5, 13, 16, 24, 25}) {
    EXPECT_THAT(result(1, nan_at)[0], IsNan()) << nan_at;
  }
}

// A whole layer, which in short steps takes GatedDeltaRule().
Values Mixed(Harness& h, Heads heads, const Schedule& schedule) {
  constexpr int kWidth = 8;
  const int inner = heads.values * heads.size;
  const auto weights = [&](int rows, int cols) {
    return h.Load(Stored(TensorType::kF32, 1, rows, cols));
  };
  const Matrix states = heads.BlankStates(h, schedule);
  const HalfLayer layer = {
      h.Put(RandomFloats(kWidth, 1)),
      DeltaNetLayer{.key_heads = heads.keys,
                    .value_heads = heads.values,
                    .head_size = heads.size,
                    .qkv = weights(heads.channels(), kWidth),
                    .gate = weights(inner, kWidth),
                    .alpha = weights(heads.values, kWidth),
                    .beta = weights(heads.values, kWidth),
                    .output = weights(kWidth, inner),
                    .taps = h.Put(RandomFloats(2 * heads.channels(), 2),
                                  heads.channels()),
                    .alpha_bias = AlphaBias(h),
                    .decay_rate = DecayRate(h),
                    .norm = h.Put(RandomFloats(heads.size, 3)),
                    .conv_states = h.Blank(
                        4, (1 + schedule.log_room()) * heads.channels()),
                    .memories = states}};
  const Values results =
      RunSteps(h, schedule, kWidth, [&](Batch batch, ConstMatrix in) {
        const Matrix stream = PutColumns(h, in, {0, kWidth});
        const Matrix scratch = h.Blank(in.rows + 1, 4 * heads.channels() + 512);
        RunHalfLayer(h.backend(), {.batch = batch, .norm_epsilon = 1e-4F},
                     layer, stream, stream,
                     Scratch(absl::MakeSpan(scratch.data, scratch.size())));
        return stream;
      });
  return WithState(h, results, states, heads);
}

TEST_P(DeltaNetTest, NormsAndGatesInShortSteps) {
  Check(2e-5,
        [](Harness& h) { return Mixed(h, {2, 4, 8}, {{{8, 0}, {1, 2}}}); });
  for (const int size : {128, 136}) {
    SCOPED_TRACE(size);
    Check(2e-5,
          [&](Harness& h) { return Mixed(h, {1, 1, size}, {{{2}, {1}}, 1}); });
  }
}

}  // namespace
}  // namespace motley

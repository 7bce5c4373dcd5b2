// Each set of CPU kernels against the reference, at awkward sizes, and against
// itself under other batches and thread counts. Both keep their operands in
// host memory, so the tests pass plain vectors.

#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/kernel_set.h"
#include "tests/support/kernel_cases.h"
#include "tests/support/random_floats.h"

namespace motley {
namespace {

Matrix View(Values& values, int cols) {
  return {values.data(), static_cast<int>(values.size()) / cols, cols};
}

class CpuBackendTest : public testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<Backend> Make(const std::string& kernels,
                                       int threads) {
    std::unique_ptr<Backend> backend = MakeCpuBackend(kernels, threads).value();
    EXPECT_TRUE(
        backend->ReserveWorkspace({.rows = 512, .input_values_per_row = 512})
            .ok());
    return backend;
  }

  // `run` takes a backend and the most rows that it may put in one step.
  void Check(double tolerance, auto run) {
    const Values whole = run(*one_thread_, 1000);
    EXPECT_LE(Error(whole, run(*reference_, 1000)), tolerance);
    for (const int step_rows : {1, 2, 3, 4, 7, 1000}) {
      EXPECT_TRUE(run(*three_threads_, step_rows) == whole)
          << "in steps of " << step_rows << " rows";
    }
    if (GetParam() == "avx512") {
      EXPECT_TRUE(run(*Make("avx2", 1), 1000) == whole) << "against avx2";
    }
  }

  std::unique_ptr<Backend> reference_ = Make("reference", 1);
  std::unique_ptr<Backend> one_thread_ = Make(GetParam(), 1);
  std::unique_ptr<Backend> three_threads_ = Make(GetParam(), 3);
};

TEST_P(CpuBackendTest, MatMul) {
  const struct {
    int rows, blocks, inputs;
    bool accumulate;
  } shapes[] = {{1, 1, 5, false}, {19, 2, 71, true}, {150, 3, 10, false}};
  for (const TypeInfo& type : AllTypes()) {
    for (const auto& s : shapes) {
      SCOPED_TRACE(testing::Message() << type.name << " x " << s.rows);
      const int cols = s.blocks * std::max(type.block_weights, 13);
      const Stored stored(type.type, 1, s.rows, cols);
      // Rows of other lengths would put unlike scales into one block.
      Values in;
      for (int i = 0; i < s.inputs; ++i) {
        std::ranges::copy(WholeInputs(cols, i), std::back_inserter(in));
      }
      Check(3e-6, [&](Backend& backend, int step_rows) {
        const Weights weights = backend.LoadWeights(stored.source).value();
        Values out = RandomFloats(s.inputs * s.rows, 2);
        InSteps(s.inputs, step_rows, [&](Range rows) {
          backend.MatMul(View(in, cols).Rows(rows),
                         {{weights, View(out, s.rows).Rows(rows), s.accumulate},
                          /*no weights*/ {}});
        });
        return out;
      });
    }
  }
}

TEST_P(CpuBackendTest, TheLargestCodesAndInputsDoNotOverflow) {
  for (const TypeInfo& type : AllTypes()) {
    for (const int filler : ExtremeFillers(type.type)) {
      SCOPED_TRACE(testing::Message() << type.name << " of " << filler);
      const Stored stored(type.type, 1, 8, 256, filler);
      Values in(6 * 256, 127);
      std::fill_n(in.begin(), 256, -127);
      Check(1e-5, [&](Backend& backend, int step_rows) {
        const Weights weights = backend.LoadWeights(stored.source).value();
        Values out(6 * 8);
        InSteps(6, step_rows, [&](Range rows) {
          backend.MatMul(View(in, 256).Rows(rows),
                         {{weights, View(out, 8).Rows(rows)}});
        });
        return out;
      });
    }
  }
}

TEST_P(CpuBackendTest, RoundsInputsWellAndPassesNanOn) {
  for (const TypeInfo& type : AllTypes()) {
    SCOPED_TRACE(type.name);
    const Stored stored(type.type, 1, 32, 512);
    Values in = RandomFloats(3 * 512, 1);
    std::fill_n(in.begin(), 256, 0);
    const auto run = [&](Backend& backend) {
      Values out(3 * 32);
      backend.MatMul(
          View(in, 512),
          {{backend.LoadWeights(stored.source).value(), View(out, 32)}});
      return out;
    };
    EXPECT_LE(Error(run(*one_thread_), run(*reference_)), 0.01);
    in[512 + 77] = NAN;
    const Values out = run(*one_thread_);
    for (int i = 0; i < 3 * 32; ++i) EXPECT_EQ(std::isnan(out[i]), i / 32 == 1);
  }
}

TEST_P(CpuBackendTest, TakesOnlyTheRowsThatASourcePicks) {
  Values stored(40);
  std::iota(stored.begin(), stored.end(), 0);
  const WeightSource source = {
      TensorType::kF32,  reinterpret_cast<std::byte*>(stored.data()), 1, 40, 1,
      {{2, 4}, {30, 31}}};
  Values in = {2};
  Values out(3);
  one_thread_->MatMul(
      View(in, 1), {{one_thread_->LoadWeights(source).value(), View(out, 3)}});
  EXPECT_EQ(out, (Values{4, 6, 60}));
}

TEST_P(CpuBackendTest, Experts) {
  constexpr int kRows = 90;
  const Stored up(TensorType::kQ4_K, 3, 21, 256);
  const Stored down(TensorType::kF16, 3, 10, 21);
  Values in;
  for (int i = 0; i < kRows; ++i) {
    std::ranges::copy(WholeInputs(256, i), std::back_inserter(in));
  }
  Values logits = RandomFloats(kRows * 3, 3, 2);
  Check(3e-6, [&](Backend& backend, int step_rows) {
    const Weights up_weights = backend.LoadWeights(up.source).value();
    const Weights down_weights = backend.LoadWeights(down.source).value();
    Values out(kRows * 10, 1);
    InSteps(kRows, step_rows, [&](Range rows) {
      std::vector<Route> chosen(rows.size() * 3);
      const Routes routes = {chosen.data(), rows.size(), 3};
      Values hidden(chosen.size() * 21);
      Values results(chosen.size() * 10);
      backend.ChooseRoutes(View(logits, 3).Rows(rows), routes);
      backend.ExpertMatMul(View(in, 256).Rows(rows), routes,
                           {{up_weights, View(hidden, 21)}});
      backend.ExpertMatMul(View(hidden, 21), routes,
                           {{down_weights, View(results, 10)}});
      backend.AddRouted(View(results, 10), routes, View(out, 10).Rows(rows));
    });
    return out;
  });
}

TEST_P(CpuBackendTest, RoutesStayValidUnderTiesAndNan) {
  Values logits = {0, std::log(3.0F), 0, 0, NAN, NAN, NAN, NAN};
  Route chosen[4];
  one_thread_->ChooseRoutes(View(logits, 4), {chosen, 2, 2});
  EXPECT_EQ(chosen[0].expert, 1);
  EXPECT_FLOAT_EQ(chosen[0].weight, 0.75F);
  EXPECT_EQ(chosen[1].expert, 0);
  EXPECT_FLOAT_EQ(chosen[1].weight, 0.25F);
  for (const Route& route : {chosen[2], chosen[3]}) {
    EXPECT_TRUE(route.expert >= 0 && route.expert < 4);
    EXPECT_TRUE(std::isnan(route.weight));
  }
}

TEST_P(CpuBackendTest, RowByRow) {
  for (const int cols : {1, 13, 2051}) {
    SCOPED_TRACE(cols);
    const Values weight = RandomFloats(cols, 1);
    Values gate = RandomFloats(9 * cols, 2, 6);
    gate[0] = -200;
    Values row_gate = RandomFloats(9, 3, 3);
    row_gate[1] = 200;
    Check(1e-6, [&](Backend& backend, int step_rows) {
      Values values = RandomFloats(9 * cols, 4);
      InSteps(9, step_rows, [&](Range rows) {
        const Matrix x = View(values, cols).Rows(rows);
        backend.RmsNorm(x, weight.data(), 1e-3F, x);
        backend.Gate(Activation::kSilu, View(gate, cols).Rows(rows), x);
        backend.AddBias(weight.data(), x);
        backend.Gate(Activation::kSigmoid, View(gate, cols).Rows(rows), x);
        backend.Gate(Activation::kSigmoid, View(row_gate, 1).Rows(rows), x);
      });
      return values;
    });
  }
}

TEST_P(CpuBackendTest, Attention) {
  const struct {
    int heads, kv_heads, size, tokens;
    CacheTypes types;
  } shapes[] = {{6, 2, 20, 70},
                {1, 1, 8, 530},
                {50, 1, 16, 9},
                {1, 1, 8, 270, kQuantisedCaches[0]},
                {50, 1, 168, 9, kQuantisedCaches[0]},
                {2, 1, kMaxHeadSize, 5, {TensorType::kQ4_0, TensorType::kQ8_0}},
                {6, 2, 72, 40, kQuantisedCaches[1]},
                {6, 2, 20, 40, kQuantisedCaches[2]}};
  for (const auto& s : shapes) {
    SCOPED_TRACE(testing::Message() << s.size << ", " << NameOf(s.types));
    const int q_cols = s.heads * s.size;
    const int kv_cols = s.kv_heads * s.size;
    Values q = RandomFloats(s.tokens * q_cols, 1, 3);
    Values k = RandomFloats(s.tokens * kv_cols, 2, 3);
    Values v = RandomFloats(s.tokens * kv_cols, 3);
    // The second slot's pages, backwards.
    std::vector<int32_t> tables(2 * 17);
    std::iota(tables.rbegin(), tables.rbegin() + 17, 0);
    Check(3e-6, [&](Backend& backend, int step_rows) {
      KvCache cache = {nullptr, s.kv_heads, s.size, s.types};
      // What an earlier sequence left behind is all NaN.
      std::vector pages(17 * cache.page_bytes(), std::byte{0xff});
      cache.pages = pages.data();
      Values out(q.size(), NAN);
      InSteps(s.tokens, step_rows, [&](Range rows) {
        const SequenceRows sequence = {{0, rows.size()}, 1, rows.begin};
        const Batch batch = {&sequence, 1, tables.data(), 17};
        backend.StoreKv(batch, View(k, kv_cols).Rows(rows),
                        View(v, kv_cols).Rows(rows), cache);
        backend.Attend(batch, View(q, q_cols).Rows(rows), cache,
                       View(out, q_cols).Rows(rows));
      });
      return out;
    });
  }
}

// The first token attends only to itself, so it gets its value back.
TEST_P(CpuBackendTest, AQuantisedCacheKeepsSmallValuesBesideAnOutlier) {
  constexpr int kSize = 32;
  const auto round_trip = [&](TensorType type, Values value) {
    KvCache cache = {nullptr, 1, kSize, {type, type}};
    std::vector<std::byte> page(cache.page_bytes());
    cache.pages = page.data();
    const SequenceRows sequence = {{0, 1}};
    const int32_t table = 0;
    const Batch batch = {&sequence, 1, &table, 1};
    const Matrix x = View(value, kSize);
    Values out(kSize);
    one_thread_->StoreKv(batch, x, x, cache);
    one_thread_->Attend(batch, x, cache, View(out, kSize));
    return out;
  };
  Values value = RandomFloats(kSize, 1);
  value[5] = 16;
  // Unrotated, the steps would be 2 and 1/8, and errors up to half of that.
  for (const auto& [type, step] : {std::pair(TensorType::kQ4_0, 2.0),
                                   std::pair(TensorType::kQ8_0, 0.125)}) {
    const Values got = round_trip(type, value);
    double squares = 0;
    for (int i = 0; i < kSize; ++i) squares += std::pow(got[i] - value[i], 2);
    EXPECT_LT(std::sqrt(squares / kSize), step / 8);
    EXPECT_EQ(round_trip(type, Values(kSize)), Values(kSize));
    Values spoiled = value;
    spoiled[9] = NAN;
    EXPECT_TRUE(std::isnan(round_trip(type, spoiled)[9]));
  }
}

TEST_P(CpuBackendTest, AttentionWithoutAMask) {
  constexpr int kTokens = 270;
  constexpr int kSize = 72;
  Values q = RandomFloats(20 * kSize, 1, 3);
  Values k = RandomFloats(kTokens * kSize, 2, 3);
  Values v = RandomFloats(kTokens * kSize, 3);
  // A query of zeros weighs all tokens alike, so it gets their mean.
  std::fill_n(q.begin(), kSize, 0);
  float mean = 0;
  for (int t = 0; t < kTokens; ++t) mean += v[t * kSize] / kTokens;
  std::vector<int32_t> table(9);
  std::iota(table.rbegin(), table.rend(), 0);
  Check(3e-6, [&](Backend& backend, int step_rows) {
    KvCache cache = {nullptr, 1, kSize};
    std::vector pages(9 * cache.page_bytes(), std::byte{0xff});
    cache.pages = pages.data();
    SequenceRows sequence = {{0, kTokens}};
    const Batch batch = {&sequence, 1, table.data(), 9, kTokens};
    backend.StoreKv(batch, View(k, kSize), View(v, kSize), cache);
    Values out(q.size(), NAN);
    InSteps(20, step_rows, [&](Range rows) {
      sequence = {{0, rows.size()}, 0, rows.begin};
      backend.Attend(batch, View(q, kSize).Rows(rows), cache,
                     View(out, kSize).Rows(rows));
    });
    EXPECT_NEAR(out[0], mean, 1e-4);
    return out;
  });
}

TEST_P(CpuBackendTest, DeltaNet) {
  constexpr int kTokens = 21;
  for (const int size : {8, 24, 64}) {
    SCOPED_TRACE(size);
    const int channels = (2 * 2 + 6) * size;
    Values in = RandomFloats(kTokens * channels, 1, 2);
    Values taps = RandomFloats(4 * channels, 2);
    Values alpha = RandomFloats(kTokens * 6, 3, 3);
    Values beta = RandomFloats(kTokens * 6, 4, 3);
    const Values bias = {0, 1, -1, 25, -25, 0};
    const Values rates = {-0.01F, -0.1F, -1, -0.01F, -1, -5};
    Check(3e-6, [&](Backend& backend, int step_rows) {
      Values past(2 * 3 * channels, NAN);
      Values memory(2 * 6 * size * size, NAN);
      Values out(kTokens * 6 * size);
      InSteps(kTokens, step_rows, [&](Range rows) {
        const SequenceRows sequence = {{0, rows.size()}, 1, rows.begin};
        const Batch batch = {&sequence, 1};
        Values qkv(rows.size() * channels);
        backend.Convolve(batch, View(in, channels).Rows(rows),
                         View(taps, channels), View(past, 3 * channels),
                         View(qkv, channels));
        backend.DeltaRule(
            batch,
            {2, 6, size, 1e-6F, View(qkv, channels), View(alpha, 6).Rows(rows),
             View(beta, 6).Rows(rows), bias.data(), rates.data()},
            View(memory, 6 * size * size), View(out, 6 * size).Rows(rows));
      });
      return out;
    });
  }
}

std::vector<std::string> UsableKernels() {
  std::vector<std::string> names;
  for (const auto* set : cpu::UsableKernelSets()) names.emplace_back(set->name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, CpuBackendTest, testing::ValuesIn(UsableKernels()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace motley

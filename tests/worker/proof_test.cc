#include <algorithm>
#include <cmath>
#include <memory>
#include <sstream>
#include <vector>

#include "kernels/reference/reference_backend.h"
#include "tests/support/random_floats.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "tests/virtual_gpu/virtual_gpu.h"
#include "worker/proof/bench_table.h"
#include "worker/proof/comparison.h"
#include "worker/proof/self_check.h"

namespace motley {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

enum class Fault {
  kNone,
  kRounding,  // No fault, but more noise than any card makes.
  kOneValueOfQ5K,
  kNanInGemm,
  kWrongExpert,
  kForgetsLastPage,
  kMasksAnImage,
  kMisreadsQ4Keys,
  kForgetsMemory,
  kForgetsDrafts,
  kFusedDoesNothing,
  kReplaysNothing,
  kIgnoresTopK,
  kIgnoresMasks,
  kFailsInAttention,
  kNoMemory,
};

// The reference, with one thing wrong.
class FaultyBackend : public ReferenceBackend {
 public:
  FaultyBackend(Fault fault, bool plain) : fault_(fault), plain_(plain) {}

  absl::string_view name() const override { return plain_ ? "plain" : "tuned"; }

  absl::StatusOr<Weights> LoadWeights(const WeightSource& source) override {
    if (fault_ == Fault::kNoMemory) return absl::ResourceExhaustedError("full");
    return ReferenceBackend::LoadWeights(source);
  }

  absl::Status Finish() override { return status_; }

  std::unique_ptr<Recording> Record(absl::FunctionRef<void()>) override {
    struct Nothing : Recording {
      void Replay() override {}
    };
    if (fault_ != Fault::kReplaysNothing) return nullptr;
    return std::make_unique<Nothing>();
  }

  void MatMul(ConstMatrix in,
              std::initializer_list<Product> products) override {
    ReferenceBackend::MatMul(in, products);
    for (const auto& [weights, out, accumulate] : products) {
      if (weights.rows == 0) continue;
      float& last = out.data[out.size() - 1];
      if (fault_ == Fault::kOneValueOfQ5K &&
          weights.type == TensorType::kQ5_K && in.rows == 4) {
        last += 1;
      }
      if (fault_ == Fault::kNanInGemm && in.rows > kDecodeRows) last = NAN;
      if (fault_ == Fault::kRounding) AddNoise(out, 0.015F);
    }
  }

  void ExpertMatMul(ConstMatrix in, Routes routes,
                    std::initializer_list<Product> products) override {
    std::vector<Route> taken(routes.data, routes.data + routes.size());
    if (fault_ == Fault::kWrongExpert && routes.rows > kDecodeRows) {
      std::swap(taken[taken.size() - 1], taken[taken.size() - 2]);
    }
    routes.data = taken.data();
    ReferenceBackend::ExpertMatMul(in, routes, products);
  }

  void Attend(const Batch& batch, ConstMatrix queries, const KvCache& cache,
              Matrix out) override {
    std::vector<SequenceRows> seen(batch.sequences,
                                   batch.sequences + batch.sequence_count);
    if (fault_ == Fault::kForgetsLastPage && seen[0].first_index > 256) {
      seen[0].first_index -= kPageTokens;
    }
    if (fault_ == Fault::kFailsInAttention) {
      status_ = absl::InternalError("Too many threads.");
    }
    Batch changed = batch;
    changed.sequences = seen.data();
    if (fault_ == Fault::kMasksAnImage) changed.visible_tokens = 0;
    ReferenceBackend::Attend(changed, queries, cache, out);
    if (fault_ == Fault::kMisreadsQ4Keys &&
        cache.types.keys == TensorType::kQ4_0) {
      AddNoise(out, 0.1F);
    }
  }

  void DeltaRule(const Batch& batch, const DeltaInputs& in, Matrix states,
                 Matrix out) override {
    if (fault_ == Fault::kForgetsMemory && out.rows > 1) {
      std::fill_n(states.row(1), states.cols, 0);
    }
    std::vector<SequenceRows> seen(batch.sequences,
                                   batch.sequences + batch.sequence_count);
    if (fault_ == Fault::kForgetsDrafts) seen[0].accepted = 0;
    ReferenceBackend::DeltaRule({seen.data(), batch.sequence_count}, in, states,
                                out);
  }

  bool RunFused(const Pass&, const HalfLayer& layer, ConstMatrix, Matrix stream,
                Scratch) override {
    return fault_ == Fault::kFusedDoesNothing && stream.rows == 1 &&
           std::holds_alternative<MoeLayer>(layer.body);
  }

  void Sample(Matrix logits, absl::Span<Draw> draws) override {
    if (fault_ == Fault::kRounding) AddNoise(logits, 5e-4F);
    std::vector<SamplerSettings> settings(draws.size());
    for (size_t i = 0; i < draws.size() && fault_ == Fault::kIgnoresTopK; ++i) {
      settings[i] = *draws[i].settings;
      settings[i].top_k = 40;
      draws[i].settings = &settings[i];
    }
    for (Draw& draw : draws) {
      if (fault_ == Fault::kIgnoresMasks) draw.mask = {};
    }
    ReferenceBackend::Sample(logits, draws);
  }

 private:
  void AddNoise(Matrix x, float limit) {
    const std::vector<float> noise = RandomFloats(x.size(), ++seed_, limit);
    for (int64_t i = 0; i < x.size(); ++i) x.data[i] += noise[i];
  }

  const Fault fault_;
  const bool plain_;
  absl::Status status_;
  uint32_t seed_ = 0;
};

absl::StatusOr<CheckedBackend> Check(Fault tuned, Fault plain = Fault::kNone,
                                     CudaOptions asked = {}) {
  return MakeCheckedBackend(
      [&](const CudaOptions& options) {
        return std::make_unique<FaultyBackend>(options.plain ? plain : tuned,
                                               options.plain);
      },
      "Tesla X", asked);
}

TEST(SelfCheckTest, PassesRounding) {
  ASSERT_OK_AND_ASSIGN(const CheckedBackend checked, Check(Fault::kRounding));
  EXPECT_EQ(checked.backend->name(), "tuned");
  EXPECT_EQ(checked.warning, "");
}

TEST(SelfCheckTest, NamesAWrongKernelAndFallsBack) {
  const struct {
    Fault fault;
    const char* warning;
  } kCases[] = {
      {Fault::kOneValueOfQ5K,
       "Q5_K matrix-vector products on 4 rows is off by [0-9.]+%"},
      {Fault::kNanInGemm, "F32 GEMM on .* gives NaN"},
      {Fault::kWrongExpert, "F16 grouped GEMM"},
      {Fault::kForgetsLastPage, "decode attention"},
      {Fault::kMasksAnImage, "unmasked attention"},
      {Fault::kMisreadsQ4Keys, "decode attention .* Q4_0 keys"},
      {Fault::kForgetsMemory, "the delta rule on 3 rows"},
      {Fault::kForgetsDrafts, "the delta rule on 2 rows with drafts"},
      {Fault::kFusedDoesNothing, "a layer of experts on 1 row is off by 100%"},
      {Fault::kReplaysNothing, "a recorded layer"},
      {Fault::kIgnoresTopK, "sampling"},
      {Fault::kIgnoresMasks, "sampling"},
      {Fault::kFailsInAttention, "decode attention .* failed. Too many"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.warning);
    ASSERT_OK_AND_ASSIGN(const CheckedBackend checked, Check(c.fault));
    EXPECT_EQ(checked.backend->name(), "plain");
    EXPECT_THAT(checked.warning,
                AllOf(HasSubstr("Tesla X"), ContainsRegex(c.warning)));
  }
}

TEST(SelfCheckTest, RefusesACardWhosePlainKernelsAreWrongToo) {
  EXPECT_THAT(MessageOf(Check(Fault::kNanInGemm, Fault::kWrongExpert)),
              ContainsRegex("Tesla X .* tuned kernel for F32 GEMM .* plain "
                            "kernel for F16 grouped GEMM .* --devices"));
}

TEST(SelfCheckTest, ChecksOnlyThePlainKernelsIfTheyAreAskedFor) {
  ASSERT_OK_AND_ASSIGN(const CheckedBackend checked,
                       Check(Fault::kNanInGemm, Fault::kNone, {.plain = true}));
  EXPECT_EQ(checked.backend->name(), "plain");
  EXPECT_EQ(checked.warning, "");
  EXPECT_THAT(
      MessageOf(Check(Fault::kNone, Fault::kNanInGemm, {.plain = true})),
      HasSubstr("plain kernel for F32 GEMM"));
}

TEST(SelfCheckTest, BlamesNoKernelForALackOfMemory) {
  EXPECT_EQ(MessageOf(Check(Fault::kNoMemory)), "full");
}

TEST(SelfCheckTest, SaysHowToGoOnIfATunedKernelTookTheCardDown) {
  const auto checked = MakeCheckedBackend(
      [](const CudaOptions& options)
          -> absl::StatusOr<std::unique_ptr<Backend>> {
        if (options.plain) return absl::InternalError("illegal address");
        return std::make_unique<FaultyBackend>(Fault::kFailsInAttention, false);
      },
      "Tesla X", {});
  EXPECT_THAT(MessageOf(checked),
              ContainsRegex("decode attention .* --kernels plain"));
}

TEST(SelfCheckTest, TakesTheArenaOnlyAfterTheTrials) {
  std::vector<int64_t> arenas;
  EXPECT_OK(MakeCheckedBackend(
      [&](const CudaOptions& options) {
        EXPECT_EQ(options.card, 2);
        arenas.push_back(options.arena_bytes);
        return std::make_unique<ReferenceBackend>();
      },
      "Tesla X", {.card = 2, .arena_bytes = 99}));
  EXPECT_THAT(arenas, testing::ElementsAre(0, 99));
}

TEST(SelfCheckTest, TrustsEachVirtualCard) {
  for (const char* card : {"gtx960", "p100", "p104", "v100", "rtx3070"}) {
    SCOPED_TRACE(card);
    virtual_gpu::Install(card);
    virtual_gpu::TakeCounts();
    ASSERT_OK_AND_ASSIGN(const CheckedBackend checked,
                         MakeCheckedCudaBackend({}));
    EXPECT_EQ(checked.warning, "");
    EXPECT_NE(checked.backend->name(), "cuda-plain");
    // The trials' shapes must follow the limits at which the backend uses it.
    const virtual_gpu::Counts counts = virtual_gpu::TakeCounts();
    EXPECT_GE(counts.blas_calls, 2);
    EXPECT_EQ(counts.graph_launches, 2);
  }
}

TEST(SelfCheckTest, CatchesAVirtualCardThatMiscomputes) {
  const struct {
    const char* card;
    const char* instruction;
    const char* warning;
  } kCases[] = {
      {"p100", "hfma2", "P100 runs on plain"},
      {"p104", "dp4a", "P104-100 runs on plain .* Q8_0 matrix-vector"},
      {"v100", "mma", "V100 runs on plain"},
  };
  for (const auto& c : kCases) {
    virtual_gpu::Install(c.card);
    virtual_gpu::BreakInstruction(c.instruction);
    const absl::StatusOr<CheckedBackend> checked = MakeCheckedCudaBackend({});
    virtual_gpu::BreakInstruction("");
    ASSERT_OK(checked);
    EXPECT_EQ(checked->backend->name(), "cuda-plain");
    EXPECT_THAT(checked->warning, ContainsRegex(c.warning));
  }
}

proof::BackendMaker MakerOf(Fault fault) {
  return [fault] { return std::make_unique<FaultyBackend>(fault, false); };
}

TEST(ComparisonTest, SaysWhichStepsOfWhichModelsDiffer) {
  std::ostringstream out;
  EXPECT_FALSE(
      proof::CompareBuiltInModels(MakerOf(Fault::kFusedDoesNothing), out)
          .value());
  EXPECT_THAT(out.str(),
              ContainsRegex("^Dense, F32\n[^\n]*ok\n[^\n]*ok\n[^\n]*ok\n"
                            "Hybrid with experts, F32\n  prompt[^\n]*ok\n"
                            "  decode alone[^\n]*FAILED"));
  EXPECT_THAT(out.str(), ContainsRegex("Q4_K\n  prompt[^\n]*ok\n[^\n]*FAILED"));
}

TEST(ComparisonTest, TakesAFileInParts) {
  const GgufFile file = WriteAndOpen(TinyModel()).value();
  const ModelSpec model = ReadModelSpec(file).value();
  std::ostringstream out;
  EXPECT_TRUE(
      proof::CompareModel(MakerOf(Fault::kNone), model, 1, out).value());
  EXPECT_THAT(out.str(), HasSubstr("layers 4 to 4 of 4"));
  EXPECT_FALSE(
      proof::CompareModel(MakerOf(Fault::kReplaysNothing), model, 1, out)
          .value());
}

TEST(BenchTableTest, HoldsEachRateAgainstItsOwnCeiling) {
  std::ostringstream out;
  proof::BenchTable table({.bytes = 500e9, .operations = 10e12}, out);
  table.Row("reads", {.bytes = 40e6}, 100e-6, {250e-6, 500e-6});
  table.Row("computes", {.operations = 5e9}, 2e-3);
  EXPECT_THAT(
      out.str(),
      ContainsRegex("reads +100.0 us +400.0 GB/s +80% +250.0 us +500.0 us\n"
                    " +computes +2000.0 us +2.50 TFLOPS +25%\n"));
}

}  // namespace
}  // namespace motley

#include "worker/proof/trials.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "worker/layers/layers.h"
#include "worker/proof/synthetic.h"

namespace motley::proof {
namespace {

using enum TensorType;

// Inputs rounded to 8 bits put an error of up to 0.007 on a product, and 0.02
// on a half layer. One wrong value in a row of 100 makes about 0.1.
constexpr double kKernelLimit = 0.03;
constexpr double kLayerLimit = 0.08;
constexpr double kExactLimit = 0.001;  // Where all arithmetic is in fp32.
constexpr double kLogprobLimit = 0.001;

constexpr int kPromptRows = 20;
constexpr int kMostRows = 192;
constexpr int kContext = 300;  // Long enough for attention to split it.
constexpr int kInputs = 2304;  // In floats, several tiles for each thread.
constexpr int kOutputs = 36;
constexpr int kVocabulary = 5000;
constexpr WorkBounds kBounds = {.rows = kMostRows,
                                .sequences = 3,
                                .input_values_per_row = kInputs,
                                .matrix_weights = 1 << 18,
                                .vocabulary = kVocabulary};
constexpr int kScratchFloats = kPromptRows * 4096;

// The heads are as large as real models', since kernels are tuned by size.
constexpr ModelShape kDense = {.width = 256,
                               .attention = {2, 1, 128, 64},
                               .feed_forward = {256},
                               .type = kQ4_K,
                               .fine_type = kQ6_K};
constexpr ModelShape kHybrid = {.width = 256,
                                .attention = {1, 1, 256, 32},
                                .delta = {1, 2, 128},
                                .feed_forward = {256, 4, 2},
                                .type = kQ4_K,
                                .fine_type = kQ6_K};

using Indices = std::vector<Range>;

int RowsOf(const Indices& indices) {
  int rows = 0;
  for (const Range& range : indices) rows += range.size();
  return rows;
}

std::string OnRows(absl::string_view kernel, int rows) {
  return absl::StrFormat("%s on %d %s", kernel, rows,
                         rows == 1 ? "row" : "rows");
}

class Trials {
 public:
  explicit Trials(Workbench& bench)
      : bench_(bench), backend_(bench.backend()) {}

  std::vector<Trial> RunAll() && {
    for (const TypeInfo& type : AllTypes()) {
      TryProducts("matrix-vector products", type.type, kOutputs, 512,
                  {1, 2, 4});
      TryProducts("GEMM", type.type, kOutputs, 256, {kDecodeRows + 1});
    }
    // Long rows and routes take the same code for all types.
    for (const TensorType type : {kF16, kQ4_K, kQ6_K}) {
      TryProducts("matrix-vector products", type, kOutputs, kInputs,
                  {1, kDecodeRows - 1});
      TryProducts("GEMM", type, kOutputs, 512, {kPromptRows});
      TryExperts(InfoOf(type));
    }
    // The smallest that go to cuBLAS.
    for (const TensorType type : {kF32, kF16, kQ8_0}) {
      TryProducts("GEMM", type, 128, 64, {kMostRows});
    }
    // As in a Llama 3, the 27B and the 35B.
    TryAttention(/*heads=*/4, /*head_size=*/128);
    TryAttention(/*heads=*/6, /*head_size=*/256);
    TryAttention(/*heads=*/8, /*head_size=*/256);
    TryOtherCaches();
    TryEncoderRows();
    TryDeltaNet();
    TryBlock(kDense, "an attention layer", "a dense feed-forward");
    TryBlock(kHybrid, "a delta-net layer", "a layer of experts");
    TryRecording();
    TrySampling();
    return std::move(trials_);
  }

 private:
  Matrix Random(int rows, int cols) {
    return bench_.NewMatrix(data_.Floats(rows * cols), cols);
  }
  Weights RandomWeights(TensorType type, int rows, int cols, int matrices = 1) {
    return bench_.loader().LoadWeights(
        data_.RandomWeights(type, rows, cols, matrices));
  }

  void Add(Trial trial) {
    if (trials_.empty() || trials_.back().status.ok()) {
      trials_.push_back(std::move(trial));
    }
  }

  // Keeps what `enqueue` leaves in `out`, less what `start` has.
  void Try(std::string kernel, double limit, ConstMatrix out,
           absl::FunctionRef<void()> enqueue,
           absl::Span<const float> start = {}) {
    std::vector<float> values(out.size());
    const absl::Status status = bench_.Run([&] {
      enqueue();
      backend_.Download(out.data, SizeInBytes(values), values.data());
    });
    for (size_t i = 0; i < start.size(); ++i) values[i] -= start[i];
    Add({std::move(kernel), limit, status, std::move(values), out.cols});
  }

  void TryProducts(const char* kind, TensorType type, int outputs, int inputs,
                   std::initializer_list<int> all_rows) {
    const Weights weights = RandomWeights(type, outputs, inputs);
    for (const int rows : all_rows) {
      const Matrix in = Random(rows, inputs);
      const Matrix out = bench_.NewMatrix(rows, outputs);
      Try(OnRows(absl::StrCat(InfoOf(type).name, " ", kind), rows),
          kKernelLimit, out, [&] { backend_.MatMul(in, {{weights, out}}); });
    }
  }

  void TryExperts(const TypeInfo& type) {
    constexpr int kCols = 512;
    constexpr int kExperts = 3;
    constexpr int kPerRow = 2;
    const Weights weights = RandomWeights(type.type, kOutputs, kCols, kExperts);
    for (const int rows : {2, kPromptRows}) {
      const Matrix in = Random(rows, kCols);
      const Routes routes = bench_.NewRoutes(
          data_.RandomRoutes(rows, kExperts, kPerRow), kPerRow);
      const Matrix out = bench_.NewMatrix(routes.size(), kOutputs);
      const char* kind = rows > kDecodeRows ? " grouped GEMM" : " experts";
      Try(OnRows(absl::StrCat(type.name, kind), rows), kKernelLimit, out,
          [&] { backend_.ExpertMatMul(in, routes, {{weights, out}}); });
    }
  }

  // The first slot gets `tokens` tokens, and the second a page.
  KvCache FilledCache(int head_size, int tokens, CacheTypes types = {}) {
    const KvCache cache = bench_.NewCache(1, head_size, types);
    const Batch all = bench_.NewBatch({{0, tokens}, {0, kPageTokens}});
    const Matrix keys = Random(tokens + kPageTokens, head_size);
    const Matrix values = Random(tokens + kPageTokens, head_size);
    // A failure stays, for the first trial to report.
    bench_.Run([&] { backend_.StoreKv(all, keys, values, cache); })
        .IgnoreError();
    return cache;
  }

  void TryAttend(const char* kind, const KvCache& cache, int heads,
                 const Indices& indices, int visible_tokens = 0) {
    Batch batch = bench_.NewBatch(indices);
    batch.visible_tokens = visible_tokens;
    const Matrix queries = Random(RowsOf(indices), heads * cache.head_size);
    const Matrix out = bench_.NewMatrix(queries.rows, queries.cols);
    Try(absl::StrFormat(
            "%s attention with %d heads of %d, %s keys and %s values", kind,
            heads, cache.head_size, InfoOf(cache.types.keys).name,
            InfoOf(cache.types.values).name),
        kKernelLimit, out,
        [&] { backend_.Attend(batch, queries, cache, out); });
  }

  void TryAttention(int heads, int head_size) {
    const KvCache cache = FilledCache(head_size, kContext);
    TryAttend("decode", cache, heads, {{kContext - 1, kContext}, {9, 10}});
    TryAttend("prefill", cache, heads, {{30, 39}, {0, 1}});
  }

  // These differ from the above only in how a page is read, or how much of it.
  void TryOtherCaches() {
    constexpr int kRows = kDecodeRows + 1;
    constexpr int kTokens = 2 * kPageTokens + 5;
    const struct {
      int heads, head_size;
      CacheTypes types;
    } cases[] = {{4, 128, {kQ8_0, kQ4_0}},
                 {6, 256, {kQ4_0, kQ8_0}},
                 {8, 256, {kQ8_0, kQ4_0}}};
    for (const auto& [heads, head_size, types] : cases) {
      const KvCache cache = FilledCache(head_size, kTokens, types);
      TryAttend("decode", cache, heads, {{kTokens - 1, kTokens}});
      TryAttend("prefill", cache, 1, {{kTokens - kRows, kTokens}});
    }
    TryAttend("unmasked", FilledCache(72, 2 * kRows), 2, {{0, kRows}},
              /*visible_tokens=*/2 * kRows);
  }

  // What only an image's encoder needs.
  void TryEncoderRows() {
    constexpr int kWidth = 1152;
    const Matrix in = bench_.NewMatrix(data_.Floats(2 * kWidth, 1, 3), kWidth);
    const Matrix out = bench_.NewMatrix(in.rows, kWidth);
    const float* weight = Random(1, kWidth).data;
    const float* bias = Random(1, kWidth).data;
    Try("LayerNorm", kExactLimit, out,
        [&] { backend_.LayerNorm(in, weight, bias, kNormEpsilon, out); });
    Try("GELU", kExactLimit, out,
        [&] { backend_.Gate(Activation::kGeluShare, out, out); });
  }

  void TryDeltaNet() {
    const auto [key_heads, heads, size] = kHybrid.delta;
    const int channels = (2 * key_heads + heads) * size;
    const Matrix taps = Random(4, channels);
    constexpr int kDrafts = 2;
    const Matrix past =
        bench_.NewMatrix(2, (taps.rows - 1 + kDrafts) * channels);
    const Matrix memories = bench_.NewMatrix(
        2, heads * (size * size + 2 * kDrafts * DeltaChange::Floats(size)));
    DeltaInputs inputs = {
        .key_heads = key_heads,
        .value_heads = heads,
        .head_size = size,
        .epsilon = kNormEpsilon,
        .alpha_bias = bench_.loader().Upload(data_.Floats(heads, 0.25F, -2)),
        .decay_rate = bench_.loader().Upload(data_.Floats(heads, 0.25F, -1))};
    // Of the drafts in the third step, one turns out right.
    const std::vector<SequenceRows> steps[] = {
        {{{0, 9}, 0, 0}, {{9, 12}, 1, 0}},
        {{{0, 1}, 0, 9}, {{1, 3}, 1, 3}},
        {{.rows = {0, 3}, .first_index = 10, .drafts = kDrafts}},
        {{.rows = {0, 2},
          .first_index = 12,
          .drafts = 1,
          .accepted = 1,
          .log = 1}}};
    for (const std::vector<SequenceRows>& step : steps) {
      const Batch batch = bench_.BatchOf(step);
      const int rows = step.back().rows.end;
      const auto name = [&](const char* kernel) {
        return OnRows(kernel, rows) +
               (step[0].drafts > 0 ? " with drafts" : "");
      };
      const Matrix in = Random(rows, channels);
      const Matrix qkv = bench_.NewMatrix(rows, channels);
      const Matrix out = bench_.NewMatrix(rows, heads * size);
      inputs.qkv = qkv;
      inputs.alpha = Random(rows, heads);
      inputs.beta = Random(rows, heads);
      Try(name("the delta net's convolution"), kKernelLimit, qkv,
          [&] { backend_.Convolve(batch, in, taps, past, qkv); });
      Try(name("the delta rule"), kKernelLimit, out,
          [&] { backend_.DeltaRule(batch, inputs, memories, out); });
    }
  }

  // A prompt, and then the steps that a card fuses.
  void TryBlock(const ModelShape& shape, const char* mixer,
                const char* feed_forward) {
    const std::array<HalfLayer, 2> halves = bench_.Load(data_.Block(shape, 0));
    for (const Indices& indices :
         {Indices{{0, 6}, {0, 3}}, {{6, 7}}, {{7, 8}, {3, 5}}}) {
      const Pass pass = bench_.NewPass(indices, RotaryOf(shape));
      for (const int half : {0, 1}) {
        const std::vector<float> start = data_.Stream(shape, RowsOf(indices));
        const Matrix stream = bench_.NewMatrix(start, shape.width);
        Try(
            OnRows(half == 0 ? mixer : feed_forward, stream.rows), kLayerLimit,
            stream,
            [&] {
              RunHalfLayer(backend_, pass, halves[half], stream, stream,
                           scratch_);
            },
            start);
      }
    }
  }

  // Each replay must see the step that is on the device by then.
  void TryRecording() {
    const HalfLayer layer = bench_.Load(data_.Block(kHybrid, 1))[0];
    const Pass pass = bench_.NewPass({{0, 1}}, RotaryOf(kHybrid));
    const Matrix stream = bench_.NewMatrix(1, kHybrid.width);
    const auto step = [&] {
      RunHalfLayer(backend_, pass, layer, stream, stream, scratch_);
    };
    std::unique_ptr<Recording> recording;
    for (int index = 0; index < 2; ++index) {
      const SequenceRows rows = {{0, 1}, 0, index};
      const std::vector<float> start = data_.Stream(kHybrid, 1);
      Try(
          "a recorded layer of gated attention", kLayerLimit, stream,
          [&] {
            if (index == 0) recording = backend_.Record(step);
            backend_.Upload(&rows, sizeof rows,
                            const_cast<SequenceRows*>(pass.batch.sequences));
            backend_.Upload(start.data(), SizeInBytes(start), stream.data);
            recording != nullptr ? recording->Replay() : step();
          },
          start);
    }
  }

  // A few tokens stand well apart from each other and far above the rest, so
  // that no cut and no draw is close.
  void TrySampling() {
    constexpr int kLikely = 6;
    const auto likely = [](int rank) {
      return (rank * 3217 + 11) % kVocabulary;
    };
    // This seed draws 0.9, and so the last of the four tokens that each cut
    // keeps.
    constexpr uint64_t kSeed = 8;
    SamplerSettings settings[] = {
        {.logit_biases = {{likely(0), -1}},
         .repeat_penalty = 1.5F,
         .temperature = 0},
        {.top_k = 4, .temperature = 2, .seed = kSeed},
        {.top_k = 0, .top_p = 0.82F, .temperature = 2, .seed = kSeed}};
    const int32_t recent[] = {likely(1)};

    std::vector<float> values;
    std::vector<Draw> draws;
    for (SamplerSettings& asked : settings) {
      std::vector<float> row = data_.Floats(kVocabulary);
      for (int rank = 0; rank < kLikely; ++rank) {
        row[likely(rank)] = 14 - 0.4F * static_cast<float>(rank);
      }
      values.insert(values.end(), row.begin(), row.end());
      asked.logprobs = true;
      asked.top_logprobs = kLikely;
      draws.push_back({&asked, recent});
    }
    // This moves the second draw's cut on by one token.
    std::vector<uint32_t> mask(kVocabulary / 32 + 1, ~0U);
    mask[likely(0) / 32] ^= 1U << likely(0) % 32;
    draws[1].mask = mask;
    const Matrix logits = bench_.NewMatrix(values, kVocabulary);

    Trial tokens = {.kernel = "sampling", .cols = 1 + kLikely};
    Trial logprobs = {"log-probabilities", kLogprobLimit, {}, {}, 1 + kLikely};
    tokens.status =
        bench_.Run([&] { backend_.Sample(logits, absl::MakeSpan(draws)); });
    for (const Draw& draw : draws) {
      tokens.status.Update(draw.result.status());
      SampledToken sampled = draw.result.value_or(SampledToken{});
      sampled.top.resize(kLikely);
      sampled.top.push_back({sampled.token, sampled.logprob});
      for (const auto [token, logprob] : sampled.top) {
        tokens.values.push_back(static_cast<float>(token));
        logprobs.values.push_back(logprob);
      }
    }
    Add(std::move(tokens));
    Add(std::move(logprobs));
  }

  Workbench& bench_;
  Backend& backend_;
  const Scratch scratch_ = bench_.NewScratch(kScratchFloats);
  Synthetic data_;
  std::vector<Trial> trials_;
};

}  // namespace

absl::StatusOr<std::vector<Trial>> RunTrials(const BackendMaker& make_backend) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Workbench> bench,
                   Workbench::Create(make_backend, kBounds, kContext));
  return Trials(*bench).RunAll();
}

double RelativeError(const Trial& got, const Trial& want) {
  double worst = 0;
  for (size_t row = 0; row < want.values.size(); row += want.cols) {
    double error = 0;
    double length = 0;
    for (size_t i = row; i < row + want.cols; ++i) {
      error += std::pow(double{got.values[i]} - want.values[i], 2);
      length += std::pow(want.values[i], 2);
    }
    if (!std::isfinite(error)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, std::sqrt(error / length));
  }
  return worst;
}

}  // namespace motley::proof

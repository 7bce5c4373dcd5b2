#include "worker/proof/kernel_bench.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/yardsticks.h"
#include "kernels/quant/quantize.h"
#include "model/architectures/footprint.h"
#include "worker/layers/layers.h"
#include "worker/proof/bench_table.h"
#include "worker/proof/stopwatch.h"
#include "worker/proof/synthetic.h"
#include "worker/proof/workbench.h"

namespace motley::proof {
namespace {

using enum TensorType;

struct Scale {
  ModelShape dense, moe;
  int prompt_rows;
  int context;
  // A kernel that is bound by memory takes turns on so many bytes of operands,
  // several times what any card's cache holds.
  int64_t rotated_bytes;
  double run_seconds;
};

// Qwen3.6-27B and Qwen3.6-35B-A3B.
constexpr Scale kReal = {
    .dense =
        {5120, 248320, {24, 4, 256, 32}, {16, 48, 128}, {17408}, kQ4_K, kQ6_K},
    .moe = {2048,
            248320,
            {16, 2, 256, 32},
            {16, 32, 128},
            {512, 256, 8},
            kQ4_K,
            kQ6_K},
    .prompt_rows = 512,
    .context = 4096,
    .rotated_bytes = 512 * kMiB,
    .run_seconds = 0.04};
constexpr Scale kTiny = {
    .dense = {256, 1000, {4, 2, 64, 8}, {1, 4, 64}, {256}, kQ4_K, kQ6_K},
    .moe = {256, 1000, {4, 2, 64, 8}, {1, 4, 64}, {256, 4, 2}, kQ4_K, kQ6_K},
    .prompt_rows = 12,
    .context = 64,
    .rotated_bytes = 64 * kKiB,
    .run_seconds = 0};

// Bytes are counted as a model's file stores them, so padding is no gain.
Work Reading(int64_t bytes) { return {.bytes = static_cast<double>(bytes)}; }
Work MultiplyAdds(double count) { return {.operations = 2 * count}; }

std::string WithRows(absl::string_view name, int rows) {
  return absl::StrFormat("%s, %d %s", name, rows, rows == 1 ? "row" : "rows");
}

absl::StatusOr<Work> MeasureCeiling(int card, const Scale& scale,
                                    std::ostream& out) {
  // Twice as much, so that the gaps between launches count for less.
  const int64_t bytes = 2 * scale.rotated_bytes;
  ASSIGN_OR_RETURN(
      double seconds,
      TimeYardstick(scale.run_seconds, cuda::MakeStreamingRead(card, bytes)));
  Work ceiling = {.bytes = static_cast<double>(bytes) / seconds};
  out << absl::StrFormat("Ceilings: reads %.1f GB/s", ceiling.bytes / 1e9);
  const int size = 8 * scale.prompt_rows;
  for (const bool half : {true, false}) {
    const cuda::BlasProduct product = {half, size, size, size};
    ASSIGN_OR_RETURN(
        seconds,
        TimeYardstick(scale.run_seconds, cuda::MakeBlasProduct(card, product)));
    const double rate = 2.0 * size * size * size / seconds;
    out << absl::StrFormat(", cuBLAS %s %.2f TFLOPS", half ? "f16" : "f32",
                           rate / 1e12);
    ceiling.operations = std::max(ceiling.operations, rate);
  }
  out << "\n";
  return ceiling;
}

// Each method has the card to itself, and frees what it took.
class KernelBench {
 public:
  KernelBench(const CudaOptions& options, const Scale& scale, BenchTable& table)
      : options_(options), scale_(scale), table_(table) {}

  absl::Status RunAll() {
    const ModelShape& dense = scale_.dense;
    const ModelShape& moe = scale_.moe;
    table_.Section(
        absl::StrFormat(
            "Products with a %d x %d matrix (target for decoding: 80%%)",
            dense.feed_forward.hidden, dense.width),
        /*with_blas=*/true);
    for (const TypeInfo& type : AllTypes()) RETURN_IF_ERROR(Products(type));

    table_.Section(absl::StrFormat("Gate and up of %d of %d experts of %d x %d "
                                   "(cuBLAS: one dense product)",
                                   moe.feed_forward.experts_per_row,
                                   moe.feed_forward.experts,
                                   moe.feed_forward.hidden, moe.width),
                   /*with_blas=*/true);
    for (const TensorType type : {kQ4_K, kQ6_K, kQ8_0}) {
      RETURN_IF_ERROR(Experts(type));
    }

    table_.Section(absl::StrFormat(
        "The 27B's other kernels, at a context of %d", scale_.context));
    for (const TensorType type : {kF16, kQ8_0, kQ4_0}) {
      RETURN_IF_ERROR(Attention(type));
    }
    RETURN_IF_ERROR(DeltaRule());
    RETURN_IF_ERROR(EncoderRows());
    RETURN_IF_ERROR(Sampling());

    table_.Section(absl::StrFormat(
        "Four layers in Q4_K and Q6_K, at a context of %d (27B's target: 65%%)",
        scale_.context));
    RETURN_IF_ERROR(Layers("27B", dense));
    return Layers("35B", moe);
  }

 private:
  // With room for the dense model's steps, which also hold the other's.
  absl::StatusOr<std::unique_ptr<Workbench>> NewBench(int rows) const {
    const ModelShape& shape = scale_.dense;
    const int64_t hidden = shape.feed_forward.hidden;
    return Workbench::Create(
        [&] { return MakeCudaBackend(options_); },
        {.rows = rows,
         .sequences = 1,
         .input_values_per_row = std::max<int64_t>(hidden, 2 * shape.width),
         .matrix_weights = hidden * shape.width,
         .vocabulary = shape.vocabulary},
        scale_.context);
  }

  int CopiesOf(int64_t bytes) const {
    return static_cast<int>(DivideRoundingUp(scale_.rotated_bytes, bytes));
  }

  // The mean time of enqueue(0) to enqueue(turns - 1), in one recording.
  absl::StatusOr<double> Time(Workbench& bench, int turns,
                              absl::FunctionRef<void(int)> enqueue) const {
    const auto all = [&] {
      for (int turn = 0; turn < turns; ++turn) enqueue(turn);
    };
    std::unique_ptr<Recording> recording;
    RETURN_IF_ERROR(
        bench.Run([&] { recording = bench.backend().Record(all); }));
    ASSIGN_OR_RETURN(
        const double seconds,
        SecondsPerCall(
            scale_.run_seconds,
            [&] { recording != nullptr ? recording->Replay() : all(); },
            [&] { return bench.backend().Finish(); }));
    return seconds / turns;
  }

  // In f16 and in f32.
  absl::StatusOr<std::array<double, 2>> TimeBlas(int rows, int inputs,
                                                 int outputs) const {
    std::array<double, 2> seconds = {};
    for (const bool half : {true, false}) {
      const int copies =
          CopiesOf(BytesOf(half ? kF16 : kF32, int64_t{inputs} * outputs));
      const cuda::BlasProduct product = {half, rows, inputs, outputs, copies};
      ASSIGN_OR_RETURN(
          seconds[half ? 0 : 1],
          TimeYardstick(scale_.run_seconds,
                        cuda::MakeBlasProduct(options_.card, product)));
    }
    return seconds;
  }

  absl::Status Products(const TypeInfo& type) {
    const int inputs = scale_.dense.width;
    const int outputs = scale_.dense.feed_forward.hidden;
    const int all_rows[] = {1, 4, kDecodeRows, scale_.prompt_rows};
    // cuBLAS's times are the same for every type.
    for (const int rows : all_rows) {
      if (dense_blas_.contains(rows)) continue;
      ASSIGN_OR_RETURN(dense_blas_[rows], TimeBlas(rows, inputs, outputs));
    }

    ASSIGN_OR_RETURN(const auto bench, NewBench(scale_.prompt_rows));
    Synthetic data;
    const WeightSource source = data.RandomWeights(type.type, outputs, inputs);
    std::vector<Weights> copies(CopiesOf(source.bytes()));
    for (Weights& copy : copies) copy = bench->loader().LoadWeights(source);
    for (const int rows : all_rows) {
      // The rarer types are many, and differ from these mostly in decoding.
      if (rows > 1 && !CanQuantize(type.type)) break;
      const bool decode = rows <= kDecodeRows;
      const Matrix in = bench->NewMatrix(data.Floats(rows * inputs), inputs);
      const Matrix out = bench->NewMatrix(rows, outputs);
      ASSIGN_OR_RETURN(const double seconds,
                       Time(*bench, decode ? copies.size() : 1, [&](int turn) {
                         bench->backend().MatMul(in, {{copies[turn], out}});
                       }));
      table_.Row(WithRows(type.name, rows),
                 decode ? Reading(source.bytes())
                        : MultiplyAdds(1.0 * rows * inputs * outputs),
                 seconds, dense_blas_[rows]);
    }
    return absl::OkStatus();
  }

  // cuBLAS gets one dense product of as many operations, which is easier.
  absl::Status Experts(TensorType type) {
    const int width = scale_.moe.width;
    const auto [hidden, experts, per_row] = scale_.moe.feed_forward;
    const int all_rows[] = {1, scale_.prompt_rows};
    for (const int rows : all_rows) {
      if (expert_blas_.contains(rows)) continue;
      ASSIGN_OR_RETURN(expert_blas_[rows],
                       TimeBlas(rows, width, 2 * per_row * hidden));
    }

    ASSIGN_OR_RETURN(const auto bench, NewBench(scale_.prompt_rows));
    Synthetic data;
    const WeightSource source =
        data.RandomWeights(type, hidden, width, experts);
    const Weights gate = bench->loader().LoadWeights(source);
    const Weights up = bench->loader().LoadWeights(source);
    for (const int rows : all_rows) {
      // Single rows take turns, so that each expert is read once a round.
      const Routes routes = bench->NewRoutes(
          rows == 1 ? data.RandomRoutes(1, experts, experts)
                    : data.RandomRoutes(rows, experts, per_row),
          per_row);
      const Matrix in = bench->NewMatrix(data.Floats(rows * width), width);
      const Matrix gates = bench->NewMatrix(rows * per_row, hidden);
      const Matrix ups = bench->NewMatrix(rows * per_row, hidden);
      ASSIGN_OR_RETURN(
          const double seconds, Time(*bench, routes.rows / rows, [&](int turn) {
            bench->backend().ExpertMatMul(in, routes.Rows({turn, turn + rows}),
                                          {{gate, gates}, {up, ups}});
          }));
      table_.Row(WithRows(InfoOf(type).name, rows),
                 rows == 1 ? Reading(2 * source.bytes() / experts * per_row)
                           : MultiplyAdds(2.0 * ups.size() * width),
                 seconds, expert_blas_[rows]);
    }
    return absl::OkStatus();
  }

  // The last rows of the context.
  std::vector<Range> Step(int rows) const {
    return {{scale_.context - rows, scale_.context}};
  }

  int64_t ContextBytes(const KvCache& cache) const {
    return scale_.context / kPageTokens * cache.page_bytes();
  }

  absl::Status Fill(Workbench& bench, Synthetic& data,
                    absl::Span<const KvCache> caches) const {
    const int cols = caches[0].heads * caches[0].head_size;
    const Matrix x = bench.NewMatrix(data.Floats(scale_.context * cols), cols);
    const Batch batch = bench.NewBatch(Step(scale_.context));
    return bench.Run([&] {
      for (const KvCache& cache : caches) {
        bench.backend().StoreKv(batch, x, x, cache);
      }
    });
  }

  absl::Status Attention(TensorType type) {
    const auto& shape = scale_.dense.attention;
    const int cols = shape.heads * shape.head_size;
    ASSIGN_OR_RETURN(const auto bench, NewBench(scale_.prompt_rows));
    Synthetic data;
    const int64_t bytes = ContextBytes({.heads = shape.kv_heads,
                                        .head_size = shape.head_size,
                                        .types = {type, type}});
    std::vector<KvCache> caches(CopiesOf(bytes));
    for (KvCache& cache : caches) {
      cache = bench->NewCache(shape.kv_heads, shape.head_size, {type, type});
    }
    RETURN_IF_ERROR(Fill(*bench, data, caches));
    for (const int rows : {1, scale_.prompt_rows}) {
      const Batch batch = bench->NewBatch(Step(rows));
      const Matrix queries = bench->NewMatrix(data.Floats(rows * cols), cols);
      const Matrix out = bench->NewMatrix(rows, cols);
      ASSIGN_OR_RETURN(
          const double seconds,
          Time(*bench, rows == 1 ? caches.size() : 1, [&](int turn) {
            bench->backend().Attend(batch, queries, caches[turn], out);
          }));
      const double mean_context = scale_.context - (rows - 1) / 2.0;
      table_.Row(WithRows(absl::StrCat(InfoOf(type).name, " attention"), rows),
                 rows == 1 ? Reading(bytes)
                           : MultiplyAdds(2 * mean_context * rows * cols),
                 seconds);
    }
    return absl::OkStatus();
  }

  absl::Status DeltaRule() {
    const auto [key_heads, heads, size] = scale_.dense.delta;
    ASSIGN_OR_RETURN(const auto bench, NewBench(scale_.prompt_rows));
    Synthetic data;
    const int floats = heads * size * size;
    const int64_t bytes = BytesOf(kF32, floats);
    constexpr int kDrafts = 3;
    const Matrix states = bench->NewMatrix(
        CopiesOf(bytes),
        floats + 2 * kDrafts * heads * DeltaChange::Floats(size));
    for (const int rows : {1, 1 + kDrafts, scale_.prompt_rows}) {
      const bool decode = rows <= kDecodeRows;
      const int drafts = decode ? rows - 1 : 0;
      const auto random = [&](int cols, float mean) {
        return bench->NewMatrix(data.Floats(rows * cols, 0.25F, mean), cols);
      };
      const Batch batch = bench->BatchOf({{.rows = {0, rows},
                                           .first_index = scale_.context - rows,
                                           .drafts = drafts,
                                           .accepted = drafts}});
      const DeltaInputs in = {.key_heads = key_heads,
                              .value_heads = heads,
                              .head_size = size,
                              .epsilon = kNormEpsilon,
                              .qkv = random((2 * key_heads + heads) * size, 0),
                              .alpha = random(heads, 0),
                              .beta = random(heads, 0),
                              .alpha_bias = random(heads, -2).data,
                              .decay_rate = random(heads, -1).data};
      const Matrix out = bench->NewMatrix(rows, heads * size);
      ASSIGN_OR_RETURN(const double seconds,
                       Time(*bench, decode ? states.rows : 1, [&](int turn) {
                         bench->backend().DeltaRule(
                             batch, in, states.Rows({turn, turn + 1}), out);
                       }));
      // The state is read and written. A token multiplies it by its key and
      // its query, and adds to it.
      table_.Row(
          drafts > 0 ? absl::StrFormat("delta rule, %d drafts", drafts)
                     : WithRows("delta rule", rows),
          decode ? Reading(2 * bytes) : MultiplyAdds(3.0 * rows * floats),
          seconds);
    }
    return absl::OkStatus();
  }

  // An image encoder's, in place. Each value is read and written.
  absl::Status EncoderRows() {
    const int rows = scale_.prompt_rows;
    const int width = scale_.dense.width;
    ASSIGN_OR_RETURN(const auto bench, NewBench(rows));
    Backend& backend = bench->backend();
    const int64_t bytes = BytesOf(kF32, int64_t{rows} * width);
    const std::vector<float> values = Synthetic().Floats(int64_t{rows} * width);
    std::vector<Matrix> copies(CopiesOf(bytes));
    for (Matrix& copy : copies) copy = bench->NewMatrix(values, width);
    const float* weight = bench->NewMatrix(values, width).data;
    ASSIGN_OR_RETURN(double seconds, Time(*bench, copies.size(), [&](int turn) {
                       backend.LayerNorm(copies[turn], weight, weight,
                                         kNormEpsilon, copies[turn]);
                     }));
    table_.Row(WithRows("LayerNorm", rows), Reading(2 * bytes), seconds);
    ASSIGN_OR_RETURN(seconds, Time(*bench, copies.size(), [&](int turn) {
                       backend.Gate(Activation::kGeluShare, copies[turn],
                                    copies[turn]);
                     }));
    table_.Row(WithRows("GELU", rows), Reading(2 * bytes), seconds);
    return absl::OkStatus();
  }

  // It cannot be recorded, so its time includes the way to the host and back.
  absl::Status Sampling() {
    const int vocabulary = scale_.dense.vocabulary;
    ASSIGN_OR_RETURN(const auto bench, NewBench(1));
    Backend& backend = bench->backend();
    const Matrix model_logits =
        bench->NewMatrix(Synthetic().Floats(vocabulary, 3), vocabulary);
    const Matrix logits = bench->NewMatrix(1, vocabulary);
    const int32_t* first_row = bench->loader().Allocate<int32_t>(1);
    const SamplerSettings settings;
    Draw draw = {&settings};
    absl::Status status;
    const auto sample = [&] {
      status = bench->Run([&] {
        backend.GatherRows(model_logits, first_row, logits);
        backend.Sample(logits, absl::MakeSpan(&draw, 1));
      });
    };
    ASSIGN_OR_RETURN(
        const double seconds,
        SecondsPerCall(scale_.run_seconds, sample, [&] { return status; }));
    RETURN_IF_ERROR(draw.result.status());
    table_.Row(WithRows("sampling", 1), Reading(BytesOf(kF32, vocabulary)),
               seconds);
    return absl::OkStatus();
  }

  // Three delta nets and one attention layer: what both models repeat. To fit a
  // small card, the four share their routed experts. Each has a stream of its
  // own, which sends it to different ones.
  absl::Status Layers(absl::string_view name, const ModelShape& shape) {
    ASSIGN_OR_RETURN(const auto bench, NewBench(1));
    Synthetic data;
    ModelSpec model = {.embedding = {.cols = shape.width}};
    model.blocks.assign(4, data.Block(shape, 0));
    model.blocks.back().mixer = data.Attention(shape);
    const Footprint footprint = FootprintOf(model, {0, model.layers()});
    int64_t bytes = footprint.weight_bytes + 2 * footprint.state_bytes;

    std::vector<std::array<HalfLayer, 2>> layers;
    std::vector<Matrix> streams;
    for (BlockSpec& block : model.blocks) {
      auto* moe = std::get_if<MoeSpec>(&block.feed_forward);
      if (moe != nullptr) {
        const int experts = shape.feed_forward.experts;
        const auto& [gate, up, down] = moe->routed;
        bytes -= (gate.bytes() + up.bytes() + down.bytes()) / experts *
                 (experts - moe->experts_per_row);
        if (!layers.empty()) moe->routed = {};
      }
      layers.push_back(bench->Load(block));
      if (moe != nullptr) {
        std::get<MoeLayer>(layers.back()[1].body).routed =
            std::get<MoeLayer>(layers.front()[1].body).routed;
      }
      streams.push_back(bench->NewMatrix(data.Stream(shape, 1), shape.width));
    }
    const KvCache cache = std::get<AttentionLayer>(layers.back()[0].body).cache;
    RETURN_IF_ERROR(Fill(*bench, data, {cache}));

    const Pass pass = bench->NewPass(Step(1), RotaryOf(shape));
    const Scratch scratch = bench->NewScratch(ScratchFloats(footprint, 1));
    ASSIGN_OR_RETURN(const double seconds, Time(*bench, 1, [&](int) {
                       for (size_t i = 0; i < layers.size(); ++i) {
                         for (const HalfLayer& half : layers[i]) {
                           RunHalfLayer(bench->backend(), pass, half,
                                        streams[i], streams[i], scratch);
                         }
                       }
                     }));
    table_.Row(WithRows(name, 1), Reading(bytes + ContextBytes(cache)),
               seconds);
    return absl::OkStatus();
  }

  const CudaOptions options_;
  const Scale& scale_;
  BenchTable& table_;
  std::map<int, std::array<double, 2>> dense_blas_, expert_blas_;  // By rows.
};

}  // namespace

absl::Status BenchKernels(const CudaOptions& options, bool tiny,
                          std::ostream& out) {
  const Scale& scale = tiny ? kTiny : kReal;
  ASSIGN_OR_RETURN(const Work ceiling,
                   MeasureCeiling(options.card, scale, out));
  BenchTable table(ceiling, out);
  return KernelBench(options, scale, table).RunAll();
}

}  // namespace motley::proof

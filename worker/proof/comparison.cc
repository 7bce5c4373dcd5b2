#include "worker/proof/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/reference/reference_backend.h"
#include "model/architectures/footprint.h"
#include "worker/proof/synthetic.h"
#include "worker/stage.h"

namespace motley::proof {
namespace {

using enum TensorType;

// In nats.
struct Limits {
  double median = 0;
  double worst = 0;
};

// Some cards compute a prompt's attention in fp16.
constexpr Limits kFloatLimits = {0.003, 0.01};
// They also round the inputs of quantised weights to 8 bits.
constexpr Limits kQuantisedLimits = {0.06, 0.2};
// In a trained model that rounding grows with depth and changes some routes.
constexpr Limits kFileLimits = {0.3, INFINITY};

constexpr int kComparedTokens = 20;
constexpr int kSlots = 2;

enum Phase { kPrompt, kAlone, kBatched };
constexpr const char* kPhaseNames[] = {"prompt", "decode alone",
                                       "decode batched"};

struct Script {
  Capacity capacity;
  std::vector<Step> steps;
  std::vector<Phase> phases;
};

// The tokens do not depend on the outputs, so both sides see the same.
Script ScriptOf(int chunk_rows, int vocabulary) {
  const int slot_pages = DivideRoundingUp(2 * chunk_rows, kPageTokens);
  Script script = {.capacity = {.slots = kSlots,
                                .pages = kSlots * slot_pages,
                                .sequence_tokens = slot_pages * kPageTokens,
                                .step_rows = chunk_rows}};
  const struct {
    Phase phase;
    int rows[kSlots];
  } kSteps[] = {
      {kPrompt, {chunk_rows, 0}},
      {kPrompt, {chunk_rows / 3, chunk_rows - chunk_rows / 3}},
      {kAlone, {1, 0}},
      {kAlone, {0, 1}},
      {kAlone, {1, 0}},
      {kBatched, {1, 1}},
      {kBatched, {1, 1}},
  };
  std::mt19937 random;
  int lengths[kSlots] = {};
  for (const auto& [phase, rows] : kSteps) {
    script.phases.push_back(phase);
    Step& step = script.steps.emplace_back();
    for (int slot = 0; slot < kSlots; ++slot) {
      if (rows[slot] == 0) continue;
      std::vector<int32_t> pages(slot_pages);
      std::iota(pages.rbegin(), pages.rend(), slot * slot_pages);
      step.sequences.push_back(
          {.slot = slot,
           .pages = pages,
           .first_index = lengths[slot],
           .rows = rows[slot],
           .output_rows = 1,
           .sampler = {.logprobs = true, .top_logprobs = kMaxTopLogprobs}});
      for (int row = 0; row < rows[slot]; ++row) {
        const int at = lengths[slot]++;
        step.rows.push_back(
            {static_cast<int32_t>(random() % vocabulary), {{at, at, at}}});
      }
    }
  }
  return script;
}

// What one side has made of a step, after the layers so far.
struct StepOutput {
  std::vector<float> stream;
  std::vector<SampledToken> draws;
};

absl::Status RunLayers(Backend& backend, const ModelSpec& model, Range layers,
                       const Script& script, std::vector<StepOutput>& outputs) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage,
                   Stage::Load(backend, model, {layers, script.capacity},
                               [](const WeightSource&) {}));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Step step = script.steps[i];
    step.activations = outputs[i].stream;
    ASSIGN_OR_RETURN(const Stage::Output output, stage->Run(step));
    outputs[i].stream.assign(output.stream.begin(), output.stream.end());
    for (const SequenceResult& result : output.results) {
      RETURN_IF_ERROR(absl::Status(result.error_code, result.error));
      std::ranges::copy(result.tokens, std::back_inserter(outputs[i].draws));
    }
  }
  return absl::OkStatus();
}

Range NextPart(const ModelSpec& model, int begin, int64_t part_bytes) {
  int end = begin + 1;
  while (end < model.layers() &&
         FootprintOf(model, {begin, end + 1}).card_weight_bytes <= part_bytes) {
    ++end;
  }
  return {begin, end};
}

void AddDifferences(const SampledToken& got, const SampledToken& want,
                    std::vector<double>& differences) {
  for (const auto [token, logprob] :
       absl::MakeSpan(want.top).subspan(0, kComparedTokens)) {
    const auto found = std::ranges::find(got.top, token, &TokenLogprob::token);
    const bool usable = found != got.top.end() && !std::isnan(found->logprob);
    differences.push_back(usable ? std::abs(found->logprob - logprob)
                                 : INFINITY);
  }
}

bool Judge(const Script& script, const std::vector<StepOutput>& got,
           const std::vector<StepOutput>& want, Limits limits,
           std::ostream& out) {
  std::map<Phase, std::vector<double>> by_phase;
  for (size_t i = 0; i < want.size(); ++i) {
    for (size_t row = 0; row < want[i].draws.size(); ++row) {
      AddDifferences(got[i].draws[row], want[i].draws[row],
                     by_phase[script.phases[i]]);
    }
  }
  bool all_within = true;
  for (auto& [phase, differences] : by_phase) {
    std::ranges::sort(differences);
    const double median = differences[differences.size() / 2];
    const double worst = differences.back();
    const bool within = median <= limits.median && worst <= limits.worst;
    all_within = all_within && within;
    out << absl::StrFormat(
        "  %-14s  median %.5f (limit %g)  worst %.5f (%s)  %s\n",
        kPhaseNames[phase], median, limits.median, worst,
        std::isinf(limits.worst) ? "no limit"
                                 : absl::StrFormat("limit %g", limits.worst),
        within ? "ok" : "FAILED");
  }
  return all_within;
}

absl::StatusOr<bool> Compare(const BackendMaker& make_backend,
                             const ModelSpec& model, int chunk_rows,
                             int64_t part_bytes, Limits limits,
                             std::ostream& out) {
  const Script script = ScriptOf(chunk_rows, model.vocabulary());
  std::vector<StepOutput> got(script.steps.size());
  std::vector<StepOutput> want(script.steps.size());
  for (Range layers; layers.end < model.layers();) {
    layers = NextPart(model, layers.end, part_bytes);
    if (layers.size() < model.layers()) {
      out << absl::StrFormat("  running layers %d to %d of %d\n",
                             layers.begin + 1, layers.end, model.layers());
    }
    out.flush();
    ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, make_backend());
    RETURN_IF_ERROR(RunLayers(*backend, model, layers, script, got));
    ReferenceBackend reference;
    RETURN_IF_ERROR(RunLayers(reference, model, layers, script, want));
  }
  return Judge(script, got, want, limits, out);
}

}  // namespace

absl::StatusOr<bool> CompareBuiltInModels(const BackendMaker& make_backend,
                                          std::ostream& out) {
  constexpr ModelShape kDense = {.width = 256,
                                 .vocabulary = 300,
                                 .attention = {4, 2, 64, 32},
                                 .feed_forward = {256}};
  constexpr ModelShape kHybrid = {.width = 256,
                                  .vocabulary = 300,
                                  .attention = {2, 1, 128, 16},
                                  .delta = {2, 4, 64},
                                  .feed_forward = {256, 6, 2}};
  const struct {
    const char* name;
    ModelShape shape;
    TensorType type, fine_type;
    Limits limits;
  } kModels[] = {
      {"Dense", kDense, kF32, kF32, kFloatLimits},
      {"Hybrid with experts", kHybrid, kF32, kF32, kFloatLimits},
      {"Dense", kDense, kQ4_0, kQ8_0, kQuantisedLimits},
      {"Hybrid with experts", kHybrid, kQ4_K, kQ6_K, kQuantisedLimits},
  };
  bool all_within = true;
  for (auto [name, shape, type, fine_type, limits] : kModels) {
    shape.type = type;
    shape.fine_type = fine_type;
    out << name << ", " << InfoOf(type).name << "\n";
    Synthetic synthetic;
    ASSIGN_OR_RETURN(const bool within,
                     Compare(make_backend, synthetic.Model(shape, 2),
                             /*chunk_rows=*/27, kGiB, limits, out));
    all_within = all_within && within;
  }
  return all_within;
}

absl::StatusOr<bool> CompareModel(const BackendMaker& make_backend,
                                  const ModelSpec& model, int64_t part_bytes,
                                  std::ostream& out) {
  // The reference is slow, so chunks are only just long enough for a GEMM.
  return Compare(make_backend, model, kDecodeRows + 1, part_bytes, kFileLimits,
                 out);
}

}  // namespace motley::proof

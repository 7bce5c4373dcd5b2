// What a decoding step moves through a card's memory, against what it must.

#include <cstdio>
#include <numeric>

#include "gtest/gtest.h"
#include "kernels/cuda/cuda_backend.h"
#include "model/architectures/footprint.h"
#include "tests/support/status_matchers.h"
#include "tests/virtual_gpu/virtual_gpu.h"
#include "worker/proof/synthetic.h"
#include "worker/stage.h"

namespace motley {
namespace {

// A layer of each kind, with the shapes of the 35B. Every expert is
// chosen, so that all weights are needed.
constexpr proof::ModelShape kShape = {.width = 2048,
                                      .vocabulary = 2048,
                                      .attention = {16, 2, 256, 32},
                                      .delta = {16, 32, 128},
                                      .feed_forward = {512, 8, 8},
                                      .type = TensorType::kQ4_K,
                                      .fine_type = TensorType::kQ6_K};
constexpr int kDepth = 4096;
constexpr int kPages = kDepth / kPageTokens;

TEST(TrafficTest, DecodingMovesLittleMoreThanTheWeightsAndTheCache) {
  const struct {
    const char* card;
    int rows;
  } kCases[] = {{"gtx960", 1}, {"p100", 1}, {"v100", 1}, {"p104", 4}};
  for (const auto& [card, rows] : kCases) {
    SCOPED_TRACE(card);
    // Each row reads its own experts. Whether rows that share one meet in the
    // cache depends on which blocks run at once, and here none do.
    proof::ModelShape shape = kShape;
    if (rows > 1) shape.feed_forward = {4608};
    proof::Synthetic synthetic;
    const ModelSpec model = synthetic.Model(shape, 2);
    const Footprint footprint = FootprintOf(model, {0, 2});
    virtual_gpu::Install(card);
    const auto backend = MakeCudaBackend({}).value();
    const Capacity capacity = {.slots = 1,
                               .pages = kPages,
                               .sequence_tokens = kDepth,
                               .step_rows = 4,
                               .draft_rows = 3};
    const auto stage = Stage::Load(*backend, model, {{0, 2}, capacity},
                                   [](const WeightSource&) {});
    ASSERT_OK(stage);

    Step step;
    std::vector<int32_t> pages(kPages);
    std::iota(pages.begin(), pages.end(), 0);
    for (int i = kDepth - rows; i < kDepth; ++i) {
      step.rows.push_back({i % kShape.vocabulary, {{i, i, i}}});
    }
    step.sequences.push_back({.pages = pages,
                              .first_index = kDepth - rows,
                              .rows = rows,
                              .output_rows = rows});
    step.sequences.back().draft_rows = rows - 1;

    virtual_gpu::TakeCounts();
    virtual_gpu::MeterTraffic(true);
    EXPECT_OK((*stage)->Run(step));
    virtual_gpu::MeterTraffic(false);
    const double ratio =
        static_cast<double>(virtual_gpu::TakeCounts().bytes_on_device) /
        static_cast<double>(footprint.weight_bytes + footprint.state_bytes +
                            kPages * footprint.page_bytes);
    std::printf("%s, %d rows: %.3f times what it needs\n", card, rows, ratio);
    EXPECT_GT(ratio, 0.99);
    EXPECT_LT(ratio, 1.1);
  }
}

}  // namespace
}  // namespace motley

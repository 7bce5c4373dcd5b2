// Made-up cards and models to plan for.

#ifndef MOTLEY_TESTS_COORDINATOR_PLANNER_CASES_H_
#define MOTLEY_TESTS_COORDINATOR_PLANNER_CASES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "base/machine.h"
#include "base/units.h"
#include "coordinator/planner/planner.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"

namespace motley {

inline constexpr int kTooOld = -1;

// With rates that are estimated from the cores and the cards' names. `others`
// are the machines that have joined, from machine 1 on.
inline absl::StatusOr<Planned> MakePlan(const ModelSpec& model,
                                        const Machine& machine,
                                        const internal::CardList& cards,
                                        const PlanOptions& options,
                                        Offers others = {}) {
  std::vector<Offer> offers = {
      {.machine = machine, .cards = cards, .threads = options.threads}};
  offers.insert(offers.end(), others.begin(), others.end());
  return MakePlan(model, offers, options);
}

// Cards with so many MiB, all free.
inline internal::CardList Cards(const std::vector<int>& sizes) {
  internal::CardList list;
  for (const int size : sizes) {
    internal::Card& card = *list.add_cards();
    card.set_index(list.cards_size() - 1);
    card.set_name("Tesla");
    card.set_sm(60);
    card.set_total_bytes(size * kMiB);
    card.set_free_bytes(size * kMiB);
    if (size == kTooOld) card.set_problem("It is too old.");
  }
  return list;
}

inline WeightSource ShapeOnly(int rows, int cols, int matrices = 1) {
  static constexpr std::byte kNeverRead{};
  return {TensorType::kQ4_K, &kNeverRead, matrices, rows, cols, {{0, rows}}};
}

// A layer has 119 MiB of weights, and 4 KiB of cache for each token; the head
// has 72 MiB, and a card's workspace is about as large.
inline ModelSpec DenseModel(int layers) {
  constexpr int kWidth = 4096;
  const BlockSpec block = {
      .mixer = AttentionSpec{.head_size = 128,
                             .query = ShapeOnly(kWidth, kWidth),
                             .key = ShapeOnly(1024, kWidth),
                             .value = ShapeOnly(1024, kWidth),
                             .output = ShapeOnly(kWidth, kWidth)},
      .feed_forward =
          SwiGluSpec{ShapeOnly(14672, kWidth), ShapeOnly(14672, kWidth),
                     ShapeOnly(kWidth, 14592)}};
  return {.trained_context = 32768,
          .embedding = ShapeOnly(32768, kWidth),
          .blocks = std::vector(layers, block),
          .head = ShapeOnly(32768, kWidth)};
}

// 128 experts take 432 MiB of a layer.
inline ModelSpec MoeModel(int layers, int experts = 128) {
  ModelSpec model = DenseModel(layers);
  for (BlockSpec& block : model.blocks) {
    const WeightSource up = ShapeOnly(512, model.width(), experts);
    block.feed_forward =
        MoeSpec{.experts_per_row = 8,
                .router = ShapeOnly(experts, model.width()),
                .routed = {up, up, ShapeOnly(model.width(), 512, experts)}};
  }
  return model;
}

}  // namespace motley

#endif  // MOTLEY_TESTS_COORDINATOR_PLANNER_CASES_H_

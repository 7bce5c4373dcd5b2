#include "worker/proof/workbench.h"

#include <numeric>
#include <utility>
#include <variant>

#include "base/status.h"
#include "base/units.h"
#include "worker/layers/layers.h"
#include "worker/proof/synthetic.h"

namespace motley::proof {
namespace {

void KeepSource(const WeightSource& /*source*/) {}

}  // namespace

absl::StatusOr<std::unique_ptr<Workbench>> Workbench::Create(
    const BackendMaker& make_backend, const WorkBounds& bounds, int tokens) {
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, make_backend());
  RETURN_IF_ERROR(backend->ReserveWorkspace(bounds));
  return std::unique_ptr<Workbench>(
      new Workbench(std::move(backend), bounds.sequences, tokens));
}

Workbench::Workbench(std::unique_ptr<Backend> backend, int slots, int tokens)
    : backend_(std::move(backend)),
      loader_(*backend_, KeepSource),
      pages_per_slot_(DivideRoundingUp(tokens, kPageTokens)),
      cache_({.slots = slots,
              .pages = slots * pages_per_slot_,
              .sequence_tokens = tokens},
             {}, loader_) {
  // Backwards, so that a kernel has to look its pages up.
  std::vector<int32_t> pages(slots * pages_per_slot_);
  std::iota(pages.rbegin(), pages.rend(), 0);
  page_tables_ = loader_.Upload(pages);
}

Matrix Workbench::NewMatrix(int rows, int cols) {
  return {loader_.Allocate<float>(int64_t{rows} * cols), rows, cols};
}

Matrix Workbench::NewMatrix(const std::vector<float>& values, int cols) {
  return {const_cast<float*>(loader_.Upload(values)),
          static_cast<int>(values.size()) / cols, cols};
}

Routes Workbench::NewRoutes(const std::vector<Route>& routes, int per_row) {
  return {const_cast<Route*>(loader_.Upload(routes)),
          static_cast<int>(routes.size()) / per_row, per_row};
}

Scratch Workbench::NewScratch(int64_t floats) {
  return Scratch(absl::MakeSpan(loader_.Allocate<float>(floats), floats));
}

KvCache Workbench::NewCache(int heads, int head_size, CacheTypes types) {
  return cache_.AddPages(
      {.heads = heads, .head_size = head_size, .types = types}, loader_);
}

std::array<HalfLayer, 2> Workbench::Load(const BlockSpec& block) {
  const auto [mixer, feed_forward] = LoadBlock(block, loader_, cache_);
  return {*mixer, *feed_forward};
}

Batch Workbench::NewBatch(const std::vector<Range>& indices) {
  std::vector<SequenceRows> sequences;
  int row = 0;
  for (int slot = 0; slot < std::ssize(indices); ++slot) {
    const Range& range = indices[slot];
    sequences.push_back({{row, row + range.size()}, slot, range.begin});
    row += range.size();
  }
  return BatchOf(sequences);
}

Batch Workbench::BatchOf(const std::vector<SequenceRows>& sequences) {
  return {loader_.Upload(sequences), static_cast<int>(sequences.size()),
          page_tables_, pages_per_slot_};
}

Pass Workbench::NewPass(const std::vector<Range>& indices,
                        const std::vector<RotaryPair>& rotary) {
  std::vector<Position> positions;
  for (const Range& range : indices) {
    for (int i = range.begin; i < range.end; ++i) {
      positions.push_back({{i, i, i}});
    }
  }
  const Matrix turns = NewMatrix(static_cast<int>(positions.size()),
                                 2 * static_cast<int>(rotary.size()));
  const Position* places = loader_.Upload(positions);
  const RotaryPair* pairs = loader_.Upload(rotary);
  // A failure stays, for the caller's next Run().
  Run([&] { backend_->ComputeTurns(places, pairs, turns); }).IgnoreError();
  return {NewBatch(indices), turns, kNormEpsilon};
}

absl::Status Workbench::Run(absl::FunctionRef<void()> enqueue) {
  status_.Update(loader_.status());
  if (!status_.ok()) return status_;
  enqueue();
  return status_ = backend_->Finish();
}

}  // namespace motley::proof

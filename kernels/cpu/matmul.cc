#include "kernels/cpu/matmul.h"

#include <algorithm>

#include "base/units.h"
#include "glog/logging.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu {
namespace {

int64_t Int8Bytes(int64_t values, int block_values) {
  const int64_t block_bytes =
      block_values == 32 ? sizeof(Int8Block<32>) : sizeof(Int8Block<256>);
  return values / block_values * block_bytes;
}

// 1 for floats, which are not rounded.
int InputBlockValues(TensorType type) {
  const int weights = InfoOf(type).block_weights;
  return weights == 1 ? 1 : Int8BlockValues(weights);
}

// Roughly in multiplications. Fetching a weight costs about three.
int64_t CostPerRow(const Tile& tile) {
  return int64_t{tile.cols} * (tile.count + 3);
}

}  // namespace

int64_t MatMuls::WorkspaceBytes(int64_t input_values) {
  return Int8Bytes(input_values, 32) + Int8Bytes(input_values, 256);
}

MatMuls::MatMuls(const KernelSet& kernels, ThreadPool& pool,
                 int64_t input_values, std::byte* workspace)
    : kernels_(kernels),
      pool_(pool),
      input_values_(input_values),
      workspace_(workspace) {}

void MatMuls::Dense(ConstMatrix in, std::initializer_list<Product> products) {
  uses_.clear();
  for (int row = 0; row < in.rows; ++row) uses_.push_back({0, row, row});
  Run(in, products);
}

void MatMuls::Routed(ConstMatrix in, Routes routes,
                     std::initializer_list<Product> products) {
  const int routes_per_input = routes.size() / in.rows;
  uses_.clear();
  for (int i = 0; i < routes.size(); ++i) {
    if (routes.data[i].expert == kElsewhere) continue;
    uses_.push_back({routes.data[i].expert, i / routes_per_input, i});
  }
  std::ranges::sort(uses_);
  Run(in, products);
}

void MatMuls::Run(ConstMatrix in, std::initializer_list<Product> products) {
  CHECK_LE(in.size(), input_values_);
  // Jobs point into these two, so they must not move.
  inputs_.clear();
  outputs_.clear();
  inputs_.reserve(uses_.size() * products.size());
  outputs_.reserve(uses_.size() * products.size());
  jobs_.clear();

  for (const int block_values : {1, 32, 256}) {
    Operand operand = {};
    for (const Product& product : products) {
      const Weights& w = product.weights;
      if (w.rows == 0 || InputBlockValues(w.type) != block_values) continue;
      if (operand.data == nullptr) operand = Prepare(in, block_values);
      AddJobs(product, operand);
    }
  }
  CutJobsIntoTasks();
  pool_.ParallelFor(std::ssize(tasks_), [&](int index, int /*thread*/) {
    const auto& [type, tile] = tasks_[index];
    (InfoOf(type).block_weights == 1 ? kernels_.multiply_floats
                                     : kernels_.multiply_int8)(type, tile);
  });
}

MatMuls::Operand MatMuls::Prepare(ConstMatrix in, int block_values) {
  if (block_values == 1) {
    return {reinterpret_cast<const std::byte*>(in.data),
            in.cols * int64_t{sizeof(float)}};
  }
  std::byte* blocks =
      workspace_ + (block_values == 32 ? 0 : Int8Bytes(input_values_, 32));
  const int64_t row_bytes = Int8Bytes(in.cols, block_values);
  pool_.ForRanges(in.rows, in.cols, [&](Range rows) {
    kernels_.round_to_int8(in.row(rows.begin), rows.size() * in.cols,
                           block_values, blocks + rows.begin * row_bytes);
  });
  return {blocks, row_bytes};
}

void MatMuls::AddJobs(const Product& product, const Operand& operand) {
  const Weights& w = product.weights;
  const int64_t matrix_bytes = PackedMatrixBytes(w.type, w.rows, w.cols);
  int matrix = -1;
  for (const Use& use : uses_) {
    inputs_.push_back(operand.row(use.input));
    outputs_.push_back(product.out.row(use.output));
    if (use.matrix == matrix && jobs_.back().tile.count < kMaxTileInputs) {
      ++jobs_.back().tile.count;
      continue;
    }
    matrix = use.matrix;
    jobs_.push_back({w.type,
                     {.panels = w.data + matrix * matrix_bytes,
                      .panel_bytes = PanelBytes(w.type, w.cols),
                      .rows = w.rows,
                      .cols = w.cols,
                      .inputs = &inputs_.back(),
                      .outputs = &outputs_.back(),
                      .count = 1,
                      .first_output = 0,
                      .accumulate = product.accumulate}});
  }
}

void MatMuls::CutJobsIntoTasks() {
  // Tasks are short enough that threads finish together, and long enough for
  // the kernels to read up to four panels at once.
  constexpr int kTasksPerThread = 12;
  constexpr int64_t kLargestCost = 16'000'000;
  constexpr int kRowMultiple = 4 * kPanelRows;

  int64_t total = 0;
  for (const Task& job : jobs_) total += CostPerRow(job.tile) * job.tile.rows;
  const int64_t cost =
      std::min(total / kTasksPerThread / pool_.threads(), kLargestCost);
  tasks_.clear();
  for (const Task& job : jobs_) {
    const int step =
        RoundUp(std::max(static_cast<int>(cost / CostPerRow(job.tile)), 1),
                kRowMultiple);
    for (int row = 0; row < job.tile.rows; row += step) {
      Tile& tile = tasks_.emplace_back(job).tile;
      tile.panels += row / kPanelRows * tile.panel_bytes;
      tile.rows = std::min(step, tile.rows - row);
      tile.first_output = row;
    }
  }
}

}  // namespace motley::cpu

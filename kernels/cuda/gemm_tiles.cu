#include "kernels/cuda/gemm_tiles.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "base/units.h"
#include "kernels/cuda/gemm_inputs.h"
#include "kernels/cuda/gemm_loops.h"
#include "kernels/cuda/gemm_tile_kernel.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/route_sort.h"

namespace motley::cuda {
namespace {

// Calls `visit.operator()<Loop>()` with the fastest loop that takes `type`.
template <typename Visitor>
void WithLoop(Arch arch, TensorType type, Visitor visit) {
  WithFormat(type, [&]<typename Format>(Format) {
    if (arch == Arch::kSm70 && TensorLoop::kTakes<Format>) {
      return visit.template operator()<TensorLoop>();
    }
    if (arch == Arch::kSm60 && PairLoop::kTakes<Format>) {
      return visit.template operator()<PairLoop>();
    }
    if constexpr (Quantised<Format>) {
      if (arch == Arch::kSm61) {
        return visit.template operator()<ByteLoop<
            Format::kGroup, Format::kGroup == 16 && Format::kHasMins>>();
      }
    }
    visit.template operator()<FloatLoop>();
  });
}

// `parts` is [count, out.rows, out.cols].
__global__ void AddParts(const float* parts, int count, Product product) {
  const int64_t size = product.out.size();
  if (Item() >= size) return;
  float sum = product.accumulate ? product.out.data[Item()] : 0;
  for (int part = 0; part < count; ++part) sum += parts[part * size + Item()];
  product.out.data[Item()] = sum;
}

// A product of few tiles would leave most of the card idle, so its columns are
// dealt out as well.
int ColumnParts(const Device& device, const TileJob& job, int64_t tiles,
                const Workspace& workspace) {
  constexpr int kBlocksPerMultiprocessor = 4;
  constexpr int kLeastCols = 256;
  const auto parts = std::min<int64_t>(
      {kBlocksPerMultiprocessor * device.multiprocessors / tiles,
       job.product.weights.cols / kLeastCols,
       workspace.bytes /
           CardBlockBytes(job.product.out.size() * sizeof(float))});
  return std::max<int>(parts, 1);
}

template <typename Loop>
void LaunchTiles(Device& device, TileJob job, Workspace workspace) {
  const Product product = job.product;
  const bool routed = job.routes.runs != nullptr;
  const int row_tiles = DivideRoundingUp(product.weights.rows, kTileRows);
  const int token_tiles =
      routed ? job.routes.run_count
             : DivideRoundingUp(job.inputs.rows, kTileTokens<Loop>);

  if (!routed) {
    job.parts =
        ColumnParts(device, job, int64_t{row_tiles} * token_tiles, workspace);
  }
  if (job.parts > 1) {
    job.product.out.data =
        workspace.Take<float>(job.parts * product.out.size());
    job.product.accumulate = false;
  }
  // Blocks start in order, so those that run together take a band of rows by a
  // few tiles of tokens, and find both in the second-level cache.
  const int band = std::min(row_tiles, 16);
  Launch(
      device, MultiplyTile<Loop>,
      {dim3(band, token_tiles, DivideRoundingUp(row_tiles, band) * job.parts),
       kTileRows, sizeof(TileMemory<Loop>)},
      job);
  if (job.parts > 1) {
    Launch(device, AddParts, GridFor(product.out.size()), job.product.out.data,
           job.parts, product);
  }
}

// The products for `rows` of the step, whose inputs fit in the workspace.
void MultiplyRows(Device& device, ConstMatrix in, Routes routes, Range rows,
                  std::span<const Product> products) {
  const bool routed = routes.data != nullptr;
  const int outputs_per_row = routed ? routes.per_row : 1;
  const int inputs_per_row = routed ? in.rows / routes.rows : 1;
  TileJob job = {.outputs_per_input = outputs_per_row / inputs_per_row};
  in = in.Rows({rows.begin * inputs_per_row, rows.end * inputs_per_row});

  // Neighbouring products that take the same form share the conversion and the
  // sort.
  std::optional<InputForm> form;
  Workspace workspace;
  for (const Product& product : products) {
    WithLoop(device.arch, product.weights.type, [&]<typename Loop>() {
      if (form != Loop::kForm) {
        form = Loop::kForm;
        workspace = device.workspace;
        job.inputs = ConvertInputs(device, in, Loop::kForm, workspace);
        if (routed) {
          job.routes =
              SortRoutes(device, routes.Rows(rows), product.weights.matrices,
                         kTileTokens<Loop>, workspace);
        }
      }
      job.product = product;
      job.product.out = product.out.Rows(
          {rows.begin * outputs_per_row, rows.end * outputs_per_row});
      LaunchTiles<Loop>(device, job, workspace);
    });
  }
}

}  // namespace

void TiledGemm(Device& device, ConstMatrix in, Routes routes,
               std::span<const Product> products) {
  if (products.empty()) return;
  // The workspace holds a whole step, unless rows are so short that they are
  // mostly padding.
  const int rows = routes.data != nullptr ? routes.rows : in.rows;
  // A route takes its place in the order, and under a byte of a run.
  const int64_t row_bytes =
      in.rows / rows *
          std::max(Inputs::RowBytes(InputForm::kFloats, in.cols),
                   Inputs::RowBytes(InputForm::kHalves, in.cols)) +
      routes.per_row * (sizeof(int32_t) + 1);
  const int64_t fixed_bytes =
      products[0].weights.matrices * sizeof(RouteRun) + 4 * CardBlockBytes(1);
  const int at_once = std::clamp<int64_t>(
      (device.workspace.bytes - fixed_bytes) / row_bytes, 1, rows);
  for (int first = 0; first < rows; first += at_once) {
    MultiplyRows(device, in, routes, {first, std::min(first + at_once, rows)},
                 products);
  }
}

}  // namespace motley::cuda

// The CPU kernels one by one, at the sizes of Qwen3.6-35B-A3B, on all cores.
// KERNELS in the environment names a set other than the fastest.

#include <cstdlib>
#include <memory>
#include <numeric>
#include <vector>

#include "base/machine.h"
#include "benchmark/benchmark.h"
#include "glog/logging.h"
#include "kernels/cpu/cpu_backend.h"

namespace motley {
namespace {

constexpr int kWidth = 2048;

const char* KernelsName() {
  const char* name = std::getenv("KERNELS");
  return name != nullptr ? name : "auto";
}

class Device {
 public:
  Device() {
    CHECK(backend_
              ->ReserveWorkspace({.rows = 512, .input_values_per_row = kWidth})
              .ok());
  }

  Backend* operator->() const { return backend_.get(); }

  // Speed does not depend on the values, as long as they are ordinary.
  Matrix NewMatrix(int rows, int cols) const {
    Matrix matrix = {nullptr, rows, cols};
    matrix.data = reinterpret_cast<float*>(
        backend_->Allocate(matrix.size() * int64_t{sizeof(float)}).value());
    for (int64_t i = 0; i < matrix.size(); ++i) {
      matrix.data[i] = static_cast<float>(i % 17 - 8) / 16;
    }
    return matrix;
  }

 private:
  std::unique_ptr<Backend> backend_ =
      MakeCpuBackend(KernelsName(), ThisMachine().cores).value();
};

void SetRate(benchmark::State& state, const char* name, double per_iteration) {
  state.counters[name] = {per_iteration,
                          benchmark::Counter::kIsIterationInvariantRate};
}

// Arguments: the type's place in AllTypes(), and the number of inputs. With few
// inputs the weights are far larger than any cache.
void BM_MatMul(benchmark::State& state) {
  const TypeInfo& type = AllTypes()[state.range(0)];
  const int inputs = static_cast<int>(state.range(1));
  const int rows = inputs <= 16 ? 1 << 17 : 1 << 13;
  const std::vector stored(BytesOf(type.type, int64_t{rows} * kWidth),
                           std::byte{0x2c});
  const Device device;
  const Weights weights =
      device
          ->LoadWeights(
              {type.type, stored.data(), 1, rows, kWidth, {{0, rows}}})
          .value();
  const Matrix in = device.NewMatrix(inputs, kWidth);
  const Matrix out = device.NewMatrix(inputs, rows);
  while (state.KeepRunning()) device->MatMul(in, {{weights, out}});
  state.SetLabel(type.name);
  SetRate(state, "bytes", static_cast<double>(stored.size()));
  SetRate(state, "products", static_cast<double>(out.size()) * kWidth);
}
BENCHMARK(BM_MatMul)
    ->ArgsProduct({benchmark::CreateDenseRange(0, std::ssize(AllTypes()) - 1,
                                               1),
                   {1, 2, 4, 8, 16, 512}})
    ->UseRealTime();

// Arguments: rows in the step, and tokens before them.
void BM_Attention(benchmark::State& state) {
  const int rows = static_cast<int>(state.range(0));
  const int before = static_cast<int>(state.range(1));
  std::vector<int32_t> pages((before + rows) / kPageTokens + 1);
  std::iota(pages.begin(), pages.end(), 0);
  const Device device;
  KvCache cache = {.heads = 2, .head_size = 256};
  cache.pages =
      device->Allocate(std::ssize(pages) * cache.page_bytes()).value();
  SequenceRows sequence = {{0, before + rows}};
  const Batch batch = {&sequence, 1, pages.data()};
  const Matrix keys = device.NewMatrix(before + rows, 2 * 256);
  device->StoreKv(batch, keys, keys, cache);

  sequence = {{0, rows}, 0, before};
  const Matrix queries = device.NewMatrix(rows, 16 * 256);
  const Matrix out = device.NewMatrix(rows, 16 * 256);
  while (state.KeepRunning()) device->Attend(batch, queries, cache, out);
  SetRate(state, "products",
          2 * static_cast<double>(out.size()) * (before + rows / 2.0));
}
BENCHMARK(BM_Attention)->ArgsProduct({{1, 512}, {512, 8192}})->UseRealTime();

// Argument: rows in the step.
void BM_DeltaRule(benchmark::State& state) {
  const int rows = static_cast<int>(state.range(0));
  const Device device;
  const SequenceRows sequence = {{0, rows}, 0, 1};
  const std::vector<float> negative(32, -0.5F);
  const Matrix gates = device.NewMatrix(rows, 32);
  const DeltaInputs in = {16,
                          32,
                          128,
                          1e-6F,
                          device.NewMatrix(rows, 64 * 128),
                          gates,
                          gates,
                          negative.data(),
                          negative.data()};
  const Matrix memory = device.NewMatrix(1, 32 * 128 * 128);
  const Matrix out = device.NewMatrix(rows, 32 * 128);
  while (state.KeepRunning())
    device->DeltaRule({&sequence, 1}, in, memory, out);
  SetRate(state, "rows", rows);
}
BENCHMARK(BM_DeltaRule)->Arg(1)->Arg(512)->UseRealTime();

}  // namespace
}  // namespace motley

#include "worker/loader.h"

#include <utility>

namespace motley {
namespace {

WeightSource::Columns ColumnsOf(const WeightSource& source) {
  return source.columns.value_or(
      WeightSource::Columns{source.cols, {{0, source.cols}}});
}

// Copies what `source` takes to `storage`. Its columns are whole blocks.
WeightSource Gather(const WeightSource& source,
                    std::vector<std::byte>& storage) {
  const int rows = source.rows();
  const WeightSource::Columns columns = ColumnsOf(source);
  storage.reserve(source.bytes());
  for (int matrix = 0; matrix < source.matrices; ++matrix) {
    for (int r = 0; r < rows; ++r) {
      const std::byte* row = source.row(matrix, r);
      for (const Range& cols : columns.ranges) {
        storage.insert(storage.end(), row + BytesOf(source.type, cols.begin),
                       row + BytesOf(source.type, cols.end));
      }
    }
  }
  return {source.type, storage.data(), source.matrices,
          rows,        source.cols,    {{0, rows}}};
}

}  // namespace

Weights Loader::LoadWeights(const WeightSource& source) {
  return Load(source, nullptr);
}

Weights Loader::LoadToLend(const WeightSource& source, std::byte* zeroed) {
  return Load(source, zeroed);
}

std::unique_ptr<Ferry> Loader::MakeFerry(int64_t dock_bytes) {
  if (!status_.ok()) return nullptr;
  absl::StatusOr<std::unique_ptr<Ferry>> ferry = backend_.MakeFerry(dock_bytes);
  status_ = ferry.status();
  return std::move(ferry).value_or(nullptr);
}

Weights Loader::Load(const WeightSource& source, std::byte* lent) {
  if (source.empty() || !status_.ok()) return {};
  std::vector<std::byte> storage;
  const WeightSource whole_rows = source.columns || !source.scattered.empty()
                                      ? Gather(source, storage)
                                      : source;
  const absl::StatusOr<Weights> weights =
      lent == nullptr ? backend_.LoadWeights(whole_rows)
                      : backend_.LoadToLend(whole_rows, lent);
  status_ = weights.status();
  on_loaded_(source);
  return weights.value_or(Weights{});
}

const float* Loader::LoadVector(const WeightSource& source) {
  return source.empty() ? nullptr : LoadTransposed(source).data;
}

ConstMatrix Loader::LoadTransposed(const WeightSource& source) {
  const int rows = source.rows();
  const WeightSource::Columns columns = ColumnsOf(source);
  std::vector<float> row(columns.stored);
  std::vector<float> values(int64_t{source.cols} * rows);
  for (int r = 0; r < rows; ++r) {
    Dequantize(source.type, source.row(0, r), row);
    int64_t taken = 0;
    for (const Range& cols : columns.ranges) {
      for (int c = cols.begin; c < cols.end; ++c) {
        values[taken++ * rows + r] = row[c] + source.offset;
      }
    }
  }
  return {Upload(values), source.cols, rows};
}

std::byte* Loader::AllocateBytes(int64_t bytes) {
  if (!status_.ok()) return nullptr;
  const absl::StatusOr<std::byte*> memory = backend_.Allocate(bytes);
  status_ = memory.status();
  return memory.value_or(nullptr);
}

const std::byte* Loader::UploadBytes(const void* host, int64_t bytes) {
  std::byte* device = AllocateBytes(bytes);
  if (!status_.ok()) return nullptr;
  backend_.Upload(host, bytes, device);
  status_ = backend_.Finish();
  return device;
}

}  // namespace motley

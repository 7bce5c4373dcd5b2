#include "worker/loader.h"

namespace motley {

Weights Loader::LoadWeights(const WeightSource& source) {
  if (source.empty() || !status_.ok()) return {};
  const absl::StatusOr<Weights> weights = backend_.LoadWeights(source);
  status_ = weights.status();
  on_loaded_(source);
  return weights.value_or(Weights{});
}

const float* Loader::LoadVector(const WeightSource& source) {
  return source.empty() ? nullptr : LoadTransposed(source).data;
}

ConstMatrix Loader::LoadTransposed(const WeightSource& source) {
  const int rows = source.rows();
  std::vector<float> row(source.cols);
  std::vector<float> values(row.size() * rows);
  for (int r = 0; r < rows; ++r) {
    Dequantize(source.type, source.row(0, r), row);
    for (size_t c = 0; c < row.size(); ++c) values[c * rows + r] = row[c];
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

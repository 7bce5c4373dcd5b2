#include "model/hub/mapped_tensor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/hub/json.h"

namespace motley::hub {
namespace {

constexpr std::pair<const char*, CheckpointPart> kRoots[] = {
    {"mtp.", CheckpointPart::kDrafter},
    {"model.mtp.", CheckpointPart::kDrafter},
    {"model.visual.", CheckpointPart::kEncoder},
    {"visual.", CheckpointPart::kEncoder},
};

CheckpointPart PartOf(absl::string_view name) {
  for (const auto& [root, part] : kRoots) {
    if (absl::StartsWith(name, root)) return part;
  }
  return CheckpointPart::kText;
}

}  // namespace

void MappedTensor::ReadRow(int64_t row, std::span<float> out) const {
  const Matrix& matrix = matrices[row / rows_per_matrix()];
  row %= rows_per_matrix();
  if (!row_order.empty()) row = row_order[row];
  Dequantize(matrix.type, &matrix.data[BytesOf(matrix.type, row * shape[0])],
             out);
  if (!column_order.empty()) {
    const std::vector<float> stored(out.begin(), out.end());
    for (size_t i = 0; i < out.size(); ++i) out[i] = stored[column_order[i]];
  }
  if (transform != nullptr) std::ranges::transform(out, out.begin(), transform);
}

std::string RootOf(CheckpointPart part, const SafeTensors& tensors) {
  for (const auto& [root, owner] : kRoots) {
    const auto first = tensors.lower_bound(root);
    if (owner == part && first != tensors.end() &&
        absl::StartsWith(first->first, root)) {
      return root;
    }
  }
  return "";
}

MappedTensor& TensorMapper::Add(const std::string& to, const std::string& from,
                                const Shape& shape) {
  return mapped_.emplace_back(MappedTensor{
      .name = to_ + to,
      .shape = {shape.rbegin(), shape.rend()},
      .precision = shape.size() == 1 ? Precision::kExact : Precision::kOrdinary,
      .matrices = {Take(from, shape)}});
}

MappedTensor::Matrix TensorMapper::Take(const std::string& from,
                                        const Shape& shape) {
  const std::string name = from_ + from;
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    status_.Update(absl::InvalidArgumentError(absl::StrFormat(
        "tensor %s is missing. Download the whole checkpoint.", name)));
    return {};
  }
  const SafeTensor& tensor = found->second;
  if (!tensor.type) {
    status_.Update(absl::UnimplementedError(absl::StrFormat(
        "tensor %s has the type %s. Use a checkpoint in F32, F16 or BF16.",
        name, Quoted(tensor.dtype))));
    return {};
  }
  if (tensor.shape != shape) {
    status_.Update(absl::InvalidArgumentError(absl::StrFormat(
        "tensor %s has the shape [%s], but config.json calls for [%s]. Use "
        "files of one and the same model.",
        name, absl::StrJoin(tensor.shape, ", "), absl::StrJoin(shape, ", "))));
    return {};
  }
  used_.insert(name);
  return {*tensor.type, tensor.data};
}

absl::StatusOr<std::vector<MappedTensor>> TensorMapper::Finish(
    CheckpointPart part, absl::string_view what) {
  RETURN_IF_ERROR(status_);
  for (const auto& [name, tensor] : tensors_) {
    if (used_.contains(name) || PartOf(name) != part ||
        absl::EndsWith(name, ".inv_freq")) {
      continue;
    }
    return absl::UnimplementedError(absl::StrFormat(
        "tensor %s has no place in the %s that config.json describes. Use a "
        "checkpoint without it.",
        Quoted(name), what));
  }
  return std::move(mapped_);
}

}  // namespace motley::hub

#include "model/gguf/writer.h"

#include <cstddef>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "glog/logging.h"
#include "kernels/quant/quantize.h"
#include "model/gguf/metadata.h"

namespace motley {
namespace {

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;  // The default, so no key has to state it.

template <typename T>
  requires std::is_arithmetic_v<T>
void Append(T value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void Append(absl::string_view text, std::string& out) {
  Append<uint64_t>(text.size(), out);
  out.append(text.data(), text.size());
}

template <typename T>
std::string Scalar(ValueType type, T value) {
  std::string out;
  Append(static_cast<uint32_t>(type), out);
  Append(value, out);
  return out;
}

template <typename T>
std::string Array(ValueType type, const std::vector<T>& values) {
  std::string out = Scalar(ValueType::kArray, static_cast<uint32_t>(type));
  Append<uint64_t>(values.size(), out);
  for (const T& value : values) Append(value, out);
  return out;
}

std::string PaddingAfter(int64_t bytes) {
  std::string padding(RoundUp(bytes, kAlignment) - bytes, '\0');
  return padding;
}

}  // namespace

void GgufWriter::SetBool(absl::string_view key, bool value) {
  values_[std::string(key)] = Scalar(ValueType::kBool, value);
}

void GgufWriter::SetUint32(absl::string_view key, uint32_t value) {
  values_[std::string(key)] = Scalar(ValueType::kUint32, value);
}

void GgufWriter::SetInt32(absl::string_view key, int32_t value) {
  values_[std::string(key)] = Scalar(ValueType::kInt32, value);
}

void GgufWriter::SetFloat(absl::string_view key, float value) {
  values_[std::string(key)] = Scalar(ValueType::kFloat32, value);
}

void GgufWriter::SetString(absl::string_view key, absl::string_view value) {
  values_[std::string(key)] = Scalar(ValueType::kString, value);
}

void GgufWriter::SetInt32s(absl::string_view key,
                           const std::vector<int32_t>& values) {
  values_[std::string(key)] = Array(ValueType::kInt32, values);
}

void GgufWriter::SetFloats(absl::string_view key,
                           const std::vector<float>& values) {
  values_[std::string(key)] = Array(ValueType::kFloat32, values);
}

void GgufWriter::SetStrings(absl::string_view key,
                            const std::vector<std::string>& values) {
  values_[std::string(key)] = Array(ValueType::kString, values);
}

void GgufWriter::AddTensor(absl::string_view name, TensorType type,
                           std::vector<int64_t> shape, ByteSource source) {
  CHECK(!shape.empty() && shape[0] % InfoOf(type).block_weights == 0) << name;
  int64_t weights = 1;
  for (const int64_t length : shape) weights *= length;
  tensors_.push_back({std::string(name), type, std::move(shape),
                      BytesOf(type, weights), std::move(source)});
}

void GgufWriter::AddWeights(absl::string_view name, TensorType type,
                            std::vector<int64_t> shape,
                            std::span<const float> weights) {
  CHECK_EQ(weights.size() % InfoOf(type).block_weights, 0U) << name;
  std::string bytes(BytesOf(type, std::ssize(weights)), '\0');
  Quantize(type, weights, reinterpret_cast<std::byte*>(bytes.data()));
  AddTensor(
      name, type, std::move(shape),
      [bytes = std::move(bytes)](const ByteSink& sink) { return sink(bytes); });
}

int64_t GgufWriter::tensor_bytes() const {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors_) bytes += tensor.bytes;
  return bytes;
}

std::string GgufWriter::Header() const {
  std::string out = "GGUF";
  Append(kVersion, out);
  Append<uint64_t>(tensors_.size(), out);
  Append<uint64_t>(values_.size(), out);
  for (const auto& [key, value] : values_) {
    Append(key, out);
    out += value;
  }
  int64_t offset = 0;
  for (const Tensor& tensor : tensors_) {
    Append(tensor.name, out);
    Append(static_cast<uint32_t>(tensor.shape.size()), out);
    for (const int64_t length : tensor.shape) Append(length, out);
    Append(static_cast<uint32_t>(tensor.type), out);
    Append(offset, out);
    offset += RoundUp(tensor.bytes, kAlignment);
  }
  return out + PaddingAfter(std::ssize(out));
}

absl::Status GgufWriter::Write(const std::string& path) const {
  const std::string header = Header();
  RETURN_IF_ERROR(CheckFreeSpace(path, std::ssize(header) + tensor_bytes()));
  return WriteAtomically(path, [&](const ByteSink& sink) {
    RETURN_IF_ERROR(sink(header));
    for (const Tensor& tensor : tensors_) {
      int64_t bytes = 0;
      RETURN_IF_ERROR(tensor.source([&](absl::string_view piece) {
        bytes += std::ssize(piece);
        return sink(piece);
      }));
      if (bytes != tensor.bytes) {
        return absl::InternalError(
            absl::StrFormat("tensor %s was given %d bytes instead of %d",
                            tensor.name, bytes, tensor.bytes));
      }
      RETURN_IF_ERROR(sink(PaddingAfter(bytes)));
    }
    return absl::OkStatus();
  });
}

}  // namespace motley

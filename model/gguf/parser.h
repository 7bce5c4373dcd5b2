// Reads the bytes of one GGUF file, trusting none of them.

#ifndef MOTLEY_MODEL_GGUF_PARSER_H_
#define MOTLEY_MODEL_GGUF_PARSER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/quant/tensor_type.h"
#include "model/gguf/metadata.h"

namespace motley {

struct GgufTensor {
  absl::string_view name;
  TensorType type = TensorType::kF32;
  std::vector<int64_t> shape;  // The length of a row comes first.
  absl::Span<const std::byte> data;
};

struct GgufContents {
  Metadata metadata;
  std::vector<GgufTensor> tensors;
};

// With kMetadata, nothing about the tensors is looked at, or can be wrong.
enum class GgufReading : uint8_t { kAll, kMetadata };

// The result points into `bytes`. It reads no weights, and takes time and
// memory in proportion to the header. An error says what is wrong and what to
// do, and leaves naming the file to the caller.
absl::StatusOr<GgufContents> ParseGguf(absl::string_view bytes,
                                       GgufReading reading = GgufReading::kAll);

}  // namespace motley

#endif  // MOTLEY_MODEL_GGUF_PARSER_H_

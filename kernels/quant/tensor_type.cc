#include "kernels/quant/tensor_type.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/quant/formats.h"

namespace motley {

std::span<const TypeInfo> AllTypes() {
  static const auto* const types = [] {
    auto* list = new std::vector<TypeInfo>;
    AllFormats::ForEach([&]<typename Format>(Format) {
      list->push_back({Format::kType, Format::kName, Format::kWeights,
                       sizeof(typename Format::Block), Format::kPackedBytes,
                       Format::kBits});
    });
    return list;
  }();
  return *types;
}

const TypeInfo& InfoOf(TensorType type) {
  return *std::ranges::find(AllTypes(), type, &TypeInfo::type);
}

std::optional<TensorType> TypeWithId(uint32_t gguf_id) {
  for (const TypeInfo& info : AllTypes()) {
    if (static_cast<uint32_t>(info.type) == gguf_id) return info.type;
  }
  return std::nullopt;
}

int64_t BytesOf(TensorType type, int64_t weights) {
  const TypeInfo& info = InfoOf(type);
  return weights / info.block_weights * info.block_bytes;
}

int64_t PackedBytesOf(TensorType type, int64_t weights) {
  const TypeInfo& info = InfoOf(type);
  return weights / info.block_weights * info.packed_bytes;
}

void Dequantize(TensorType type, const std::byte* blocks,
                std::span<float> out) {
  WithFormat(type, [&]<typename Format>(Format) {
    for (size_t at = 0; at < out.size(); at += Format::kWeights) {
      typename Format::Block block;
      std::memcpy(&block, blocks + at / Format::kWeights * sizeof(block),
                  sizeof(block));
      if constexpr (Quantised<Format>) {
        const auto unpacked = Format::Unpack(block);
        for (int i = 0; i < Format::kWeights; ++i) {
          out[at + i] = unpacked.Weight(i);
        }
      } else {
        out[at] = ToFloat(block);
      }
    }
  });
}

}  // namespace motley

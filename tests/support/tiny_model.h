// A small qwen35moe model with random weights. It has every kind of half layer,
// and floats as well as both lengths of quantised block.

#ifndef MOTLEY_TESTS_SUPPORT_TINY_MODEL_H_
#define MOTLEY_TESTS_SUPPORT_TINY_MODEL_H_

#include "absl/status/statusor.h"
#include "model/gguf/gguf_file.h"
#include "model/gguf/writer.h"

namespace motley {

inline constexpr int kTinyLayers = 4;  // The odd ones have attention.
inline constexpr int kTinyWidth = 256;
inline constexpr int kTinyVocabulary = 51;
inline constexpr int kTinyContext = 1024;

// A test may change or add to it before opening it.
GgufWriter TinyModel();

// Goes through a temporary file named "*.gguf", which is gone on return.
absl::StatusOr<GgufFile> WriteAndOpen(const GgufWriter& writer);

}  // namespace motley

#endif  // MOTLEY_TESTS_SUPPORT_TINY_MODEL_H_

// The part of a GGUF file that is about text.

#ifndef MOTLEY_MODEL_HUB_TEXT_METADATA_H_
#define MOTLEY_MODEL_HUB_TEXT_METADATA_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "model/gguf/writer.h"

namespace motley::hub {

// Sets the vocabulary, the special tokens, the chat template and the suggested
// sampling from the checkpoint in `directory`. The vocabulary is padded to
// `size` tokens. Errors name the file at fault.
absl::Status WriteTextMetadata(const std::string& directory, int64_t size,
                               GgufWriter& writer);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_TEXT_METADATA_H_

// Finds the image encoder that belongs to a model.

#ifndef MOTLEY_MODEL_ARCHITECTURES_ENCODER_SEARCH_H_
#define MOTLEY_MODEL_ARCHITECTURES_ENCODER_SEARCH_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/architectures/encoder_spec.h"
#include "model/architectures/model_spec.h"
#include "model/gguf/gguf_file.h"

namespace motley {

struct FoundEncoder {
  GgufFile file;
  EncoderSpec spec;
};

// Whether models of this general.architecture can use an encoder.
bool TakesImages(absl::string_view architecture);

// Whether a file's name is *mmproj*.gguf, in any case, and does not hide it.
bool IsEncoderName(absl::string_view name);

// The encoder in `path`, unless it cannot serve `model`.
absl::StatusOr<FoundEncoder> OpenEncoder(const std::string& path,
                                         const ModelSpec& model);

// The encoder in the model's own file, or else in a file *mmproj*.gguf beside
// it. Of several that can serve, it takes the one whose name has the most words
// in common with the model's, then the fewest others, and then one in F16.
// NotFound if there is none.
absl::StatusOr<FoundEncoder> FindEncoder(const GgufFile& file,
                                         const ModelSpec& model);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_ENCODER_SEARCH_H_

// Turns a Hugging Face checkpoint into a GGUF file, and its image encoder into
// another.

#ifndef MOTLEY_MODEL_HUB_CONVERT_H_
#define MOTLEY_MODEL_HUB_CONVERT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/progress.h"

namespace motley {

struct ConvertOptions {
  // Holds config.json, the tokenizer's files and the safetensors files.
  std::string directory;
  // Empty means FOLDER-TYPE.gguf inside `directory`. An old file is replaced
  // only if it is GGUF or empty.
  std::string output;
  // f32, f16, bf16, q8_0 or q4_k_m, in either case.
  std::string type = "q8_0";
  // The model's name inside the file. Empty means the directory's name.
  std::string name;
  Reporter reporter;
};

// The paths of the new files.
struct ConvertedModel {
  std::string path;
  std::string encoder;  // mmproj-NAME.gguf, beside it. Empty if there is none.
};

// A file appears only once it is whole, so the process may be killed at any
// moment. Uses every core, and little memory whatever the model's size. An MTP
// block or an image encoder that cannot be converted is left out with a notice.
absl::StatusOr<ConvertedModel> ConvertModel(const ConvertOptions& options);

// The values that ConvertOptions::type can take.
std::vector<std::string> ConversionTypes();

// Finds the faults that ConvertModel() would, short of reading the weights.
absl::Status CheckConvertible(const std::string& directory);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_CONVERT_H_

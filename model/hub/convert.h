// Turns a Hugging Face checkpoint into a GGUF file.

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

// Returns the path of the new file, which appears only once it is whole. Uses
// every core, and little memory whatever the model's size. The process may be
// killed at any moment without leaving half a model behind.
absl::StatusOr<std::string> ConvertModel(const ConvertOptions& options);

// The values that ConvertOptions::type can take.
std::vector<std::string> ConversionTypes();

// Finds the faults that ConvertModel() would, short of reading the weights.
absl::Status CheckConvertible(const std::string& directory);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_CONVERT_H_

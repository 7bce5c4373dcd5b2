#ifndef MOTLEY_MODEL_HUB_OLLAMA_NAME_H_
#define MOTLEY_MODEL_HUB_OLLAMA_NAME_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace motley::hub {

inline constexpr char kOllamaRegistry[] = "registry.ollama.ai";

// [[HOST/]OWNER/]MODEL[:TAG]. Case does not matter, and is kept. Its parts are
// safe to use in a path or a URL.
struct OllamaName {
  // As Ollama shows it: without the usual host and owner.
  std::string ToString() const;
  // The same, but never to be taken for a name on Hugging Face.
  std::string ForPull() const;

  std::string host = kOllamaRegistry;
  std::string owner = "library";
  std::string model;
  std::string tag = "latest";
};

// Also takes the address of a model's page on ollama.com.
std::optional<OllamaName> ParseOllamaName(absl::string_view text);

// Whether `text` is a name in Ollama's registry, and cannot be one on Hugging
// Face or that of a GGUF file.
bool IsOnlyOllamaName(absl::string_view text);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_OLLAMA_NAME_H_

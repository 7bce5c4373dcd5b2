#ifndef MOTLEY_MODEL_GGUF_PRINTABLE_H_
#define MOTLEY_MODEL_GGUF_PRINTABLE_H_

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"

namespace motley {

// A name from a file may be anything. This makes it fit for a message.
inline std::string Printable(absl::string_view name) {
  return absl::CHexEscape(name.substr(0, 80));
}

}  // namespace motley

#endif  // MOTLEY_MODEL_GGUF_PRINTABLE_H_

// How the names of hardware are compared.

#ifndef MOTLEY_TOPOLOGY_NAMES_H_
#define MOTLEY_TOPOLOGY_NAMES_H_

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"

namespace motley {

// Only the letters and digits, in lower case: "E5-2680 v4" is "e52680v4".
inline std::string Squeezed(absl::string_view name) {
  std::string letters = absl::AsciiStrToLower(name);
  std::erase_if(letters, [](char c) { return !absl::ascii_isalnum(c); });
  return letters;
}

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_NAMES_H_

#ifndef MOTLEY_COORDINATOR_API_PAGE_FILES_H_
#define MOTLEY_COORDINATOR_API_PAGE_FILES_H_

#include <map>

#include "absl/strings/string_view.h"

namespace motley {

// The text of each file of the page, by its name in this folder. embed.cmake
// writes the definition.
const std::map<absl::string_view, absl::string_view>& PageFiles();

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_PAGE_FILES_H_

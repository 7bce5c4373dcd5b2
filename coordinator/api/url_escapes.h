#ifndef MOTLEY_COORDINATOR_API_URL_ESCAPES_H_
#define MOTLEY_COORDINATOR_API_URL_ESCAPES_H_

#include <string>

#include "absl/strings/string_view.h"

namespace motley {

// Undoes a URL's escapes. A "%" that begins none stays as it is.
std::string UnescapeUrl(absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_URL_ESCAPES_H_

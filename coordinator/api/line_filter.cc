#include "coordinator/api/line_filter.h"

namespace motley {

std::string LineFilter::Push(std::string text, absl::Time now) {
  if (ended_) return "";
  if (!start_) start_ = now;
  for (size_t i = 0; i < text.size(); ++i) {
    if (missing_indent_ > 0) {
      --missing_indent_;
      if (text[i] == ' ' || text[i] == '\t') continue;
      ended_ = true;
      return text.substr(0, i);
    }
    if (text[i] != '\n') continue;
    missing_indent_ = limits_.min_indent;
    ended_ = now - *start_ > limits_.time;
  }
  return text;
}

}  // namespace motley

#ifndef MOTLEY_COORDINATOR_API_ATTACHMENTS_H_
#define MOTLEY_COORDINATOR_API_ATTACHMENTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "model/tokenizer/prompt_text.h"

namespace motley {

inline constexpr int kMaxImages = 256;  // In one request.
// What stands for an image in the text of a prompt.
inline constexpr char kMediaMarker[] = "<__media__>";

// Random digits: no client can guess them, and a chat template's filters leave
// them alone.
std::string NewMark();

// Takes a data URL or bare base64, in either alphabet, with or without padding
// and line breaks. Whatever names an image elsewhere is refused. An error
// begins with `name`.
absl::StatusOr<std::string> ReadInlineFile(absl::string_view text,
                                           absl::string_view name);

// The images of a request. In its text a mark stands for each, so they pass
// through any chat template, whether that knows of images or not.
class Attachments {
 public:
  struct File {
    std::string name;  // What an error calls it.
    std::string bytes;
  };

  struct Cut {
    std::vector<PromptText> texts;  // One more than `files`, which lie between.
    std::vector<const File*> files;
  };

  bool empty() const { return files_.empty(); }

  // Returns its mark.
  absl::StatusOr<std::string> Add(File file);

  // Likewise, for what ReadInlineFile() takes, out of the request's `field`.
  absl::StatusOr<std::string> AddInline(absl::string_view text,
                                        absl::string_view field);

  // Joins texts and marks, with a line break only between two texts.
  std::string Join(absl::Span<const std::string> parts) const;

  // The result is valid until the next Add().
  Cut CutAtMarks(const PromptText& text) const;

 private:
  std::string stem_;  // With which all marks begin.
  std::vector<File> files_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_ATTACHMENTS_H_

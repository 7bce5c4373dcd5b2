#ifndef MOTLEY_CLI_LOGIT_SPOOL_H_
#define MOTLEY_CLI_LOGIT_SPOOL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/file_descriptor.h"

namespace motley {

// Keeps one model's logits on disk while another is loaded. The file has no
// name, so nothing is left behind.
class LogitSpool {
 public:
  // In $TMPDIR, or else /var/tmp, which unlike /tmp is seldom in memory.
  // Without `max_bytes` it takes 16 GiB, or half of what is free there if that
  // is less. Fails unless that, and the disk, has room for `chunk_rows`.
  static absl::StatusOr<LogitSpool> Create(int vocabulary, int64_t chunk_rows,
                                           std::optional<int64_t> max_bytes);

  // How many rows it holds.
  int64_t rows() const { return rows_; }

  absl::Status Write(int64_t row, absl::Span<const float> logits);
  // The result is valid until the next call.
  absl::StatusOr<absl::Span<const float>> Read(int64_t row);

 private:
  LogitSpool(FileDescriptor file, std::string folder, int vocabulary,
             int64_t rows)
      : file_(std::move(file)),
        folder_(std::move(folder)),
        rows_(rows),
        row_(vocabulary) {}

  FileDescriptor file_;
  std::string folder_;
  int64_t rows_;
  std::vector<float> row_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_LOGIT_SPOOL_H_

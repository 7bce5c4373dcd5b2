#ifndef MOTLEY_MODEL_GGUF_GGUF_FILE_H_
#define MOTLEY_MODEL_GGUF_GGUF_FILE_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/mapped_memory.h"
#include "model/gguf/metadata.h"
#include "model/gguf/parser.h"

namespace motley {

// A model file, or all the parts of a split one, mapped into memory. The
// strings and tensors that it hands out live as long as it does, and survive a
// move. Safe to read from any thread.
class GgufFile {
 public:
  // `path` may name any part of a split model. Errors name the file at fault.
  static absl::StatusOr<GgufFile> Open(const std::string& path,
                                       GgufReading reading = GgufReading::kAll);

  // Of the first part, if there are several.
  const std::string& path() const { return paths_.front(); }
  const Metadata& metadata() const { return metadata_; }

  const std::vector<std::string>& part_paths() const { return paths_; }
  const std::vector<MappedMemory>& parts() const { return parts_; }
  const std::vector<GgufTensor>& tensors() const { return tensors_; }
  // Null if there is no such tensor.
  const GgufTensor* FindTensor(absl::string_view name) const;

 private:
  GgufFile() = default;

  // Takes over the tensors of one file and returns its metadata.
  absl::StatusOr<Metadata> AddPart(const std::string& path,
                                   GgufReading reading);
  absl::Status AddOtherParts(absl::string_view stem, int count,
                             absl::string_view extension);

  std::vector<std::string> paths_;
  std::vector<MappedMemory> parts_;
  Metadata metadata_;
  std::vector<GgufTensor> tensors_;
  absl::flat_hash_map<absl::string_view, size_t> tensor_indices_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_GGUF_GGUF_FILE_H_

#include "model/gguf/gguf_file.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

struct Split {
  int64_t index;
  int64_t count;  // Merged files may say 0.
};

absl::StatusOr<Split> SplitOf(const Metadata& metadata,
                              const std::string& path) {
  const auto index = metadata.Int("split.no", 0);
  const auto count = metadata.Int("split.count", 0);
  RETURN_IF_ERROR(WithContext(index.status(), path));
  RETURN_IF_ERROR(WithContext(count.status(), path));
  if (*count > 1 && (*index < 0 || *index >= *count || *count > UINT16_MAX)) {
    return absl::DataLossError(absl::StrFormat(
        "%s: the file is damaged: it says it is part %d of %d. Download it "
        "again.",
        path, *index, *count));
  }
  return Split{*index, *count};
}

std::string PartMark(int64_t index, int64_t count) {
  return absl::StrFormat("-%05d-of-%05d", index + 1, count);
}

}  // namespace

absl::StatusOr<GgufFile> GgufFile::Open(const std::string& path,
                                        GgufReading reading) {
  GgufFile file;
  ASSIGN_OR_RETURN(file.metadata_, file.AddPart(path, reading));
  ASSIGN_OR_RETURN(const Split split, SplitOf(file.metadata_, path));
  if (split.count <= 1) return file;

  const std::string mark = PartMark(split.index, split.count);
  const size_t mark_at = path.rfind(mark);
  if (mark_at == std::string::npos) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is part %d of %d of a split model, and the others are found by "
        "name. Give it back its name, NAME%s.gguf.",
        path, split.index + 1, split.count, mark));
  }
  const std::string stem = path.substr(0, mark_at);
  const std::string extension = path.substr(mark_at + mark.size());
  const auto count = static_cast<int>(split.count);
  if (split.index != 0) {
    file = GgufFile();
    const std::string first = absl::StrCat(stem, PartMark(0, count), extension);
    ASSIGN_OR_RETURN(file.metadata_, file.AddPart(first, reading));
  }
  if (reading == GgufReading::kAll) {
    RETURN_IF_ERROR(file.AddOtherParts(stem, count, extension));
  }
  return file;
}

const GgufTensor* GgufFile::FindTensor(absl::string_view name) const {
  const auto found = tensor_indices_.find(name);
  return found == tensor_indices_.end() ? nullptr : &tensors_[found->second];
}

absl::StatusOr<Metadata> GgufFile::AddPart(const std::string& path,
                                           GgufReading reading) {
  paths_.push_back(path);
  ASSIGN_OR_RETURN(parts_.emplace_back(), MappedMemory::OfFile(path));
  auto contents = ParseGguf(parts_.back().text(), reading);
  RETURN_IF_ERROR(WithContext(contents.status(), path));
  for (GgufTensor& tensor : contents->tensors) {
    if (!tensor_indices_.emplace(tensor.name, tensors_.size()).second) {
      return absl::DataLossError(absl::StrFormat(
          "%s: the file is damaged: tensor %s repeats. Download it again.",
          path, Printable(tensor.name)));
    }
    tensors_.push_back(std::move(tensor));
  }
  return std::move(contents->metadata);
}

absl::Status GgufFile::AddOtherParts(absl::string_view stem, int count,
                                     absl::string_view extension) {
  for (int index = 1; index < count; ++index) {
    const std::string path =
        absl::StrCat(stem, PartMark(index, count), extension);
    const absl::StatusOr<Metadata> metadata = AddPart(path, GgufReading::kAll);
    if (absl::IsNotFound(metadata.status())) {
      return absl::NotFoundError(absl::StrFormat(
          "%s is missing. The model is split into %d files; put them all in "
          "one folder.",
          path, count));
    }
    RETURN_IF_ERROR(metadata.status());
    ASSIGN_OR_RETURN(const Split split, SplitOf(*metadata, path));
    if (split.index != index || split.count != count) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is not part %d of %d, as its name says. Download it again.", path,
          index + 1, count));
    }
  }
  const auto found = static_cast<int64_t>(tensors_.size());
  const auto expected = metadata_.Int("split.tensors.count", found);
  RETURN_IF_ERROR(WithContext(expected.status(), path()));
  if (*expected == found) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s: its %d parts hold %d tensors instead of %d, so they are not all of "
      "one model. Download them again.",
      path(), count, found, *expected));
}

}  // namespace motley

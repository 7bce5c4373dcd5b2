#include "model/hub/safetensors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/hub/json.h"

namespace motley::hub {
namespace {

constexpr int64_t kMaxWeights = int64_t{1} << 48;  // In one tensor.

absl::Status Damaged(absl::string_view path, absl::string_view how) {
  return absl::DataLossError(
      absl::StrFormat("%s is damaged: %s. Download it again.", path, how));
}

absl::StatusOr<SafeTensor> ReadTensor(absl::string_view name, const Json& entry,
                                      absl::string_view data,
                                      absl::string_view path) {
  const auto damaged = [&](absl::string_view how) {
    return Damaged(path, absl::StrCat("tensor ", Quoted(name), " ", how));
  };
  SafeTensor tensor = {.dtype = std::string(entry["dtype"].String())};
  if (tensor.dtype.empty()) return damaged("has no type");
  for (const TypeInfo& info : AllTypes()) {
    if (info.block_weights == 1 && tensor.dtype == info.name) {
      tensor.type = info.type;
    }
  }

  if (!entry["shape"].is_array()) return damaged("has no shape");
  int64_t weights = 1;
  for (const Json& element : entry["shape"].Elements()) {
    const int64_t length = element.Int().value_or(-1);
    if (length < 0 || length > kMaxWeights / std::max<int64_t>(weights, 1)) {
      return damaged("has an impossible shape");
    }
    weights *= length;
    tensor.shape.push_back(length);
  }

  const std::vector<Json> offsets = entry["data_offsets"].Elements();
  if (offsets.size() != 2) return damaged("has no offsets");
  const int64_t begin = offsets[0].Int().value_or(-1);
  const int64_t end = offsets[1].Int().value_or(-1);
  if (begin < 0 || end < begin) return damaged("has impossible offsets");
  if (tensor.type && end - begin != BytesOf(*tensor.type, weights)) {
    return damaged("has a size that does not match its shape");
  }
  if (end > std::ssize(data)) return damaged("is cut off");
  tensor.data = {reinterpret_cast<const std::byte*>(data.data()) + begin,
                 static_cast<size_t>(end - begin)};
  return tensor;
}

bool AnyOverlap(const SafeTensors& tensors) {
  std::vector<std::pair<const std::byte*, const std::byte*>> extents;
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.data.begin(), tensor.data.end());
  }
  absl::c_sort(extents);
  return absl::c_adjacent_find(extents, [](const auto& a, const auto& b) {
           return b.first < a.second;
         }) != extents.end();
}

}  // namespace

absl::StatusOr<SafeTensors> ParseSafetensors(absl::string_view bytes,
                                             absl::string_view path) {
  if (absl::StartsWith(bytes, "version https://git-lfs")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " is a Git LFS pointer, not the weights. Run `git lfs pull`."));
  }
  uint64_t header_bytes = 0;
  if (bytes.size() <= sizeof(header_bytes)) {
    return Damaged(path, "it is empty or cut off");
  }
  std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  bytes.remove_prefix(sizeof(header_bytes));
  if (bytes[0] != '{') return Damaged(path, "it is not a safetensors file");
  if (header_bytes > bytes.size())
    return Damaged(path, "its header is cut off");
  ASSIGN_OR_RETURN(const Json header,
                   Json::Parse(bytes.substr(0, header_bytes), path));

  SafeTensors tensors;
  for (const auto& [name, entry] : header.Members()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(tensors[std::string(name)],
                     ReadTensor(name, entry, bytes.substr(header_bytes), path));
  }
  if (AnyOverlap(tensors)) return Damaged(path, "two of its tensors overlap");
  return tensors;
}

absl::StatusOr<std::vector<std::string>> WeightFiles(
    const std::string& directory, const std::vector<std::string>& names) {
  const std::set<std::string> present(names.begin(), names.end());
  std::set<std::string> files;
  if (present.contains("model.safetensors")) {
    files = {"model.safetensors"};
  } else if (present.contains(kShardIndex)) {
    const std::string path = absl::StrCat(directory, "/", kShardIndex);
    ASSIGN_OR_RETURN(const Json index, Json::Read(path));
    for (const auto& [tensor, file] : index["weight_map"].Members()) {
      files.emplace(file.String());
    }
    if (files.empty()) return Damaged(path, "it lists no tensors");
    for (const std::string& file : files) {
      if (present.contains(file)) continue;
      return absl::NotFoundError(absl::StrFormat(
          "%s lists %s, which is not beside it. Download every shard.", path,
          Quoted(file)));
    }
  } else {
    for (const std::string& name : names) {
      if (absl::EndsWith(name, ".safetensors") && name[0] != '.') {
        files.insert(name);
      }
    }
  }
  if (files.empty()) {
    return absl::NotFoundError(
        directory +
        " has no .safetensors file. Download the model's weights in that "
        "format; PyTorch's .bin files are not read.");
  }
  return std::vector<std::string>(files.begin(), files.end());
}

absl::StatusOr<Checkpoint> OpenCheckpoint(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end;
       entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return SystemError(directory, error.value());
  ASSIGN_OR_RETURN(names, WeightFiles(directory, names));

  Checkpoint checkpoint;
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(directory, "/", name);
    ASSIGN_OR_RETURN(checkpoint.files.emplace_back(),
                     MappedMemory::OfFile(path));
    ASSIGN_OR_RETURN(SafeTensors tensors,
                     ParseSafetensors(checkpoint.files.back().text(), path));
    checkpoint.tensors.merge(tensors);
    if (!tensors.empty()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s repeats tensor %s of another file. Keep one model in a folder.",
          path, Quoted(tensors.begin()->first)));
    }
  }
  return checkpoint;
}

}  // namespace motley::hub

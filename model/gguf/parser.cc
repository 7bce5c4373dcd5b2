#include "model/gguf/parser.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxEntries = 1 << 20;    // Keys, and tensors.
constexpr uint64_t kMaxElements = 1 << 24;   // In one array.
constexpr uint64_t kMaxWeights = 1LL << 48;  // In one tensor.
constexpr uint32_t kMaxRank = 4;
constexpr int kMaxArrayDepth = 8;

absl::Status Damaged(absl::string_view how) {
  return absl::DataLossError(
      absl::StrFormat("the file is damaged: %s. Download it again.", how));
}

// Says what a file is that does not begin as GGUF does.
absl::Status NotGguf(absl::string_view bytes) {
  const absl::string_view start =
      absl::StripLeadingAsciiWhitespace(bytes.substr(0, 64));
  const char* message = "not a GGUF file. Name a model in the GGUF format.";
  if (bytes.empty()) {
    message = "the file is empty. Download it again.";
  } else if (absl::StartsWith(start, "<")) {
    message =
        "not a GGUF file but a web page. The download probably needed a "
        "sign-in or another link; try `motley pull`.";
  } else if (absl::StartsWith(start, "version https://git-lfs")) {
    message =
        "not a GGUF file but a Git LFS pointer. Run `git lfs pull`, or use "
        "`motley pull`.";
  } else if (bytes.size() > 10 && bytes.substr(8, 2) == "{\"") {
    message =
        "not a GGUF file but safetensors. Run `motley convert` on its folder.";
  }
  return absl::InvalidArgumentError(message);
}

absl::Status UnsupportedType(absl::string_view tensor, uint32_t id) {
  constexpr std::pair<uint32_t, const char*> kKnown[] = {
      {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},    {25, "I16"},    {26, "I32"},
      {27, "I64"}, {28, "F64"},  {40, "NVFP4"}, {143, "PTQ1_0"}};
  std::string type = absl::StrCat(id);
  for (const auto& [known_id, name] : kKnown) {
    if (known_id == id) type = absl::StrFormat("%s (%d)", name, id);
  }
  return absl::UnimplementedError(absl::StrFormat(
      "tensor %s has the unsupported type %s. Use a file made of %s.",
      Printable(tensor), type,
      absl::StrJoin(AllTypes(), ", ", [](std::string* out, const auto& info) {
        out->append(info.name);
      })));
}

class Parser {
 public:
  explicit Parser(absl::string_view bytes) : file_(bytes), rest_(bytes) {}

  absl::StatusOr<GgufContents> Parse(GgufReading reading) {
    RETURN_IF_ERROR(ReadMagicAndVersion());
    ASSIGN_OR_RETURN(const uint64_t tensor_count, Read<uint64_t>());
    ASSIGN_OR_RETURN(const uint64_t key_count, Read<uint64_t>());
    RETURN_IF_ERROR(CheckCount("tensor", tensor_count, kMaxEntries));
    RETURN_IF_ERROR(CheckCount("metadata", key_count, kMaxEntries));

    GgufContents contents;
    section_ = "metadata";
    for (uint64_t i = 0; i < key_count; ++i) {
      ASSIGN_OR_RETURN(const absl::string_view key, ReadString());
      ASSIGN_OR_RETURN(const StoredValue value, ReadValue(key));
      if (!contents.metadata.Add(key, value)) {
        return Damaged(absl::StrCat("the key ", Printable(key), " repeats"));
      }
    }

    if (reading == GgufReading::kMetadata) return contents;

    section_ = "tensor table";
    std::vector<Extent> extents;
    for (uint64_t i = 0; i < tensor_count; ++i) {
      ASSIGN_OR_RETURN(extents.emplace_back(),
                       ReadTensor(contents.tensors.emplace_back()));
    }
    RETURN_IF_ERROR(LocateData(extents, contents));
    return contents;
  }

 private:
  // Where a tensor lies, counted from the start of the data.
  struct Extent {
    uint64_t begin;
    uint64_t end;
    int64_t weights;
  };

  static absl::Status CheckCount(absl::string_view what, uint64_t count,
                                 uint64_t limit) {
    if (count <= limit) return absl::OkStatus();
    return Damaged(absl::StrFormat("its %s count is %d, and the limit is %d",
                                   what, count, limit));
  }

  absl::StatusOr<absl::string_view> Take(uint64_t bytes) {
    if (bytes > rest_.size()) {
      return absl::DataLossError(absl::StrFormat(
          "the file is cut off or damaged: it ends inside its %s, after %d "
          "bytes. Download it again.",
          section_, file_.size()));
    }
    const absl::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <typename T>
  absl::StatusOr<T> Read() {
    ASSIGN_OR_RETURN(const absl::string_view bytes, Take(sizeof(T)));
    T value;
    std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  absl::StatusOr<absl::string_view> ReadString() {
    ASSIGN_OR_RETURN(const uint64_t length, Read<uint64_t>());
    return Take(length);
  }

  absl::Status ReadMagicAndVersion() {
    if (!absl::StartsWith(file_, "GGUF")) return NotGguf(file_);
    rest_.remove_prefix(4);
    ASSIGN_OR_RETURN(const uint32_t version, Read<uint32_t>());
    if (version == 2 || version == 3) return absl::OkStatus();
    if (version == 2 << 24 || version == 3 << 24) {
      return absl::UnimplementedError(
          "the file is big-endian. Download the little-endian one.");
    }
    return absl::UnimplementedError(absl::StrFormat(
        "GGUF version %d is not supported. Use a file of version 2 or 3.",
        version));
  }

  absl::StatusOr<ValueType> ReadValueType(absl::string_view key) {
    ASSIGN_OR_RETURN(const uint32_t id, Read<uint32_t>());
    if (id > static_cast<uint32_t>(ValueType::kFloat64)) {
      return Damaged(absl::StrFormat("the key %s has the unknown value type %d",
                                     Printable(key), id));
    }
    return static_cast<ValueType>(id);
  }

  absl::StatusOr<StoredValue> ReadValue(absl::string_view key) {
    ASSIGN_OR_RETURN(const ValueType type, ReadValueType(key));
    return ReadValueOf(type, key, 0);
  }

  absl::StatusOr<StoredValue> ReadValueOf(ValueType type, absl::string_view key,
                                          int depth) {
    StoredValue value = {.type = type, .is_array = type == ValueType::kArray};
    if (value.is_array) {
      if (depth == kMaxArrayDepth) {
        return Damaged(absl::StrCat(Printable(key), " nests too deeply"));
      }
      ASSIGN_OR_RETURN(value.type, ReadValueType(key));
      ASSIGN_OR_RETURN(value.count, Read<uint64_t>());
      RETURN_IF_ERROR(CheckCount(Printable(key), value.count, kMaxElements));
    }
    const absl::string_view start = rest_;
    if (const int bytes = FixedBytesOf(value.type); bytes > 0) {
      RETURN_IF_ERROR(Take(value.count * bytes).status());
    } else {
      for (uint64_t i = 0; i < value.count; ++i) {
        RETURN_IF_ERROR(value.type == ValueType::kString
                            ? ReadString().status()
                            : ReadValueOf(value.type, key, depth + 1).status());
      }
    }
    value.bytes = start.substr(0, start.size() - rest_.size());
    return value;
  }

  // Fills in all of `tensor` but its data.
  absl::StatusOr<Extent> ReadTensor(GgufTensor& tensor) {
    ASSIGN_OR_RETURN(tensor.name, ReadString());
    const auto impossible = [&](absl::string_view what) {
      return Damaged(absl::StrFormat("tensor %s has an impossible %s",
                                     Printable(tensor.name), what));
    };
    ASSIGN_OR_RETURN(const uint32_t rank, Read<uint32_t>());
    if (rank > kMaxRank) return impossible("rank");
    uint64_t weights = 1;
    for (uint32_t i = 0; i < rank; ++i) {
      ASSIGN_OR_RETURN(const uint64_t length, Read<uint64_t>());
      if (length == 0 || length > kMaxWeights / weights) {
        return impossible("shape");
      }
      weights *= length;
      tensor.shape.push_back(static_cast<int64_t>(length));
    }
    if (rank == 0) tensor.shape = {1};

    ASSIGN_OR_RETURN(const uint32_t type_id, Read<uint32_t>());
    const std::optional<TensorType> type = TypeWithId(type_id);
    if (!type) return UnsupportedType(tensor.name, type_id);
    tensor.type = *type;
    if (tensor.shape[0] % InfoOf(*type).block_weights != 0) {
      return impossible("row length for its type");
    }
    ASSIGN_OR_RETURN(const uint64_t offset, Read<uint64_t>());
    if (offset > kMaxWeights) return impossible("offset");
    const auto count = static_cast<int64_t>(weights);
    return Extent{offset, offset + BytesOf(*type, count), count};
  }

  // Q2_0 and the first files of PQ2_0 have the same id. Only the room that
  // their tensors take tells them apart.
  static void FindPq2(uint64_t data_bytes, uint64_t alignment,
                      std::vector<Extent>& extents,
                      std::vector<GgufTensor>& tensors) {
    std::vector<uint64_t> edges = {RoundUp(data_bytes, alignment)};
    for (const Extent& extent : extents) edges.push_back(extent.begin);
    std::ranges::sort(edges);
    const auto all_fill_their_room = [&](TensorType type) {
      for (size_t i = 0; i < extents.size(); ++i) {
        if (tensors[i].type != TensorType::kQ2_0) continue;
        const Extent& e = extents[i];
        const auto next = std::ranges::upper_bound(edges, e.begin);
        if (tensors[i].shape[0] % InfoOf(type).block_weights != 0 ||
            next == edges.end() ||
            *next != RoundUp(e.begin + BytesOf(type, e.weights), alignment)) {
          return false;
        }
      }
      return true;
    };
    if (all_fill_their_room(TensorType::kQ2_0) ||
        !all_fill_their_room(TensorType::kPQ2_0)) {
      return;
    }
    for (size_t i = 0; i < extents.size(); ++i) {
      if (tensors[i].type != TensorType::kQ2_0) continue;
      tensors[i].type = TensorType::kPQ2_0;
      extents[i].end =
          extents[i].begin + BytesOf(TensorType::kPQ2_0, extents[i].weights);
    }
  }

  absl::Status LocateData(std::vector<Extent>& extents,
                          GgufContents& contents) const {
    if (extents.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const int64_t alignment,
                     contents.metadata.Int("general.alignment", 32));
    if (alignment < 4 || alignment > kGiB ||
        !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      return Damaged(absl::StrCat("its alignment is ", alignment));
    }
    const uint64_t start = RoundUp(file_.size() - rest_.size(), alignment);
    FindPq2(file_.size() - std::min<uint64_t>(start, file_.size()), alignment,
            extents, contents.tensors);
    const uint64_t needed =
        start + std::ranges::max(extents, {}, &Extent::end).end;
    if (needed > file_.size()) {
      return absl::DataLossError(absl::StrFormat(
          "the file is cut off: it has %d bytes, and its tensors need %d. "
          "Finish the download, or download it again.",
          file_.size(), needed));
    }
    for (size_t i = 0; i < extents.size(); ++i) {
      GgufTensor& tensor = contents.tensors[i];
      if (extents[i].begin % alignment != 0) {
        return Damaged(
            absl::StrCat("tensor ", Printable(tensor.name), " is misaligned"));
      }
      tensor.data = {reinterpret_cast<const std::byte*>(file_.data()) + start +
                         extents[i].begin,
                     extents[i].end - extents[i].begin};
    }
    std::ranges::sort(extents, {}, &Extent::begin);
    for (size_t i = 1; i < extents.size(); ++i) {
      if (extents[i].begin < extents[i - 1].end) {
        return Damaged("two of its tensors overlap");
      }
    }
    return absl::OkStatus();
  }

  const absl::string_view file_;
  absl::string_view rest_;
  const char* section_ = "header";
};

}  // namespace

absl::StatusOr<GgufContents> ParseGguf(absl::string_view bytes,
                                       GgufReading reading) {
  return Parser(bytes).Parse(reading);
}

}  // namespace motley

#include "topology/read.h"

#include <fcntl.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/file_descriptor.h"
#include "base/input.h"
#include "base/status.h"
#include "base/units.h"
#include "topology/complete.h"
#include "topology/hwloc_tree.h"
#include "topology/json.h"
#include "topology/smi_matrix.h"
#include "topology/sources.h"

namespace motley {
namespace {

constexpr int64_t kMaxFileBytes = 16 * kMiB;
constexpr char kFormats[] =
    "Give the output of `nvidia-smi topo -m`, `lstopo --of xml` or `motley "
    "topology --json`.";

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  const FileDescriptor file(path == "-"
                                ? dup(STDIN_FILENO)
                                : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError("Cannot open it");
  absl::StatusOr<std::string> bytes =
      ReadToEndOrLimit(file.get(), kMaxFileBytes, "Cannot read it");
  if (!bytes.ok() || std::ssize(*bytes) <= kMaxFileBytes) return bytes;
  return absl::InvalidArgumentError(
      absl::StrCat("It has over ", FormatBytes(kMaxFileBytes), ". ", kFormats));
}

// PowerShell's `>` writes UTF-16.
std::string AsUtf8(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  if (std::optional<DecodedUtf16> decoded = DecodeUtf16(bytes)) {
    return std::move(decoded->utf8);
  }
  return bytes;
}

// Copied from a terminal, it may have a prompt below it.
absl::StatusOr<Topology> ParseJsonAtStart(absl::string_view text) {
  const size_t last = text.rfind('}');
  return TopologyFromJson(last == text.npos ? text : text.substr(0, last + 1));
}

absl::StatusOr<Topology> ParseAnyFormat(std::string text) {
  if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(text), "{")) {
    return ParseJsonAtStart(text);
  }
  if (absl::StrContains(text, "<topology")) {
    ASSIGN_OR_RETURN(Topology topology, ParseHwlocXml(std::move(text)));
    // hwloc takes any numbers, so they are held to the limits of the JSON's.
    RETURN_IF_ERROR(WithContext(
        TopologyFromJson(TopologyToJson(topology)).status(),
        "The hwloc XML is damaged; export it again with `lstopo FILE.xml`"));
    return topology;
  }
  if (absl::StrContains(text, "<system version=")) {
    return absl::UnimplementedError(absl::StrCat(
        "This is NCCL's XML format, which is not hwloc's and is not read. ",
        kFormats));
  }
  absl::StatusOr<Topology> matrix = ParseSmiMatrix(text);
  if (!absl::IsNotFound(matrix.status())) return matrix;
  // JSON below a prompt.
  if (const size_t start = text.find("\n{"); start != std::string::npos) {
    return ParseJsonAtStart(text.substr(start));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      text.empty() ? "It is empty. " : "There is no topology in it. ",
      kFormats));
}

}  // namespace

absl::StatusOr<Topology> ParseTopology(std::string bytes) {
  ASSIGN_OR_RETURN(Topology topology, ParseAnyFormat(AsUtf8(std::move(bytes))));
  Complete(topology);
  return topology;
}

absl::StatusOr<Topology> ReadTopology(const std::string& path) {
  const std::string name = path == "-" ? "The standard input" : path;
  absl::StatusOr<std::string> bytes = ReadBytes(path);
  RETURN_IF_ERROR(WithContext(bytes.status(), name));
  absl::StatusOr<Topology> topology = ParseTopology(*std::move(bytes));
  RETURN_IF_ERROR(WithContext(topology.status(), name));
  return topology;
}

}  // namespace motley

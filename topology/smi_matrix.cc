#include "topology/smi_matrix.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "base/status.h"
#include "topology/complete.h"
#include "topology/cpu_list.h"

namespace motley {
namespace {

struct Line {
  int number;
  std::string text;
  std::vector<std::string> words;
};

// Of a colour code, pasting may have lost the escape or made it visible.
std::string WithoutColours(absl::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t end =
        text[at] == '[' ? text.find_first_not_of("0123456789;", at + 1) : at;
    if (end == at || end >= text.size() ||
        !absl::StrContains("mK", text[end])) {
      plain += text[at];
      continue;
    }
    for (const absl::string_view escape :
         {"\x1b", "^[", "\\e", "\\033", "\\x1b", "ESC", "\uFFFD", "\u241B"}) {
      if (absl::EndsWith(plain, escape)) {
        plain.resize(plain.size() - escape.size());
      }
    }
    at = end;
  }
  return plain;
}

// The marks of quotations, tables, emphasis and code count as spaces.
std::vector<Line> LinesOf(absl::string_view text) {
  const std::string plain = absl::StrReplaceAll(
      WithoutColours(text), {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00A0", " "}});
  std::vector<Line> lines;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    if (!absl::StrContains(line, "GPU")) continue;
    lines.push_back({number, std::string(line),
                     absl::StrSplit(line, absl::ByAnyChar(" \t|>#*`\""),
                                    absl::SkipEmpty())});
  }
  return lines;
}

bool IsGpuLabel(absl::string_view word) {
  return absl::ConsumePrefix(&word, "GPU") && !word.empty() &&
         std::ranges::all_of(word, absl::ascii_isdigit);
}

bool IsRow(const Line& line) {
  GpuLink ignored;
  return line.words.size() > 1 && IsGpuLabel(line.words[0]) &&
         (line.words[1] == "X" || ParseLinkName(line.words[1], ignored));
}

// A report may have a caption, such as "GPU Topology:", on the header's line.
bool IsHeader(const Line& line) {
  const auto label = std::ranges::find_if(line.words, IsGpuLabel);
  return label != line.words.end() && !IsRow(line) &&
         (label == line.words.begin() || label[-1].ends_with(':'));
}

struct Header {
  std::vector<std::string> devices;  // Cards, and network adapters.
  // How many of "CPU Affinity", "NUMA Affinity" and "GPU NUMA ID" follow.
  size_t facts = 0;
};

Header HeaderOf(const Line& line) {
  Header header;
  for (const std::string& word : line.words) {
    if (word == "CPU" || word == "NUMA") ++header.facts;
    if (header.facts == 0) header.devices.push_back(word);
    if (word.ends_with(':')) header = {};
  }
  return header;
}

absl::Status Wrong(const Line& line, absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "Line %d: %s. Save the whole of `nvidia-smi topo -m > FILE`.",
      line.number, what));
}

// Of a row that lacks a fact: whether it is the CPUs, as in a container that
// has none near the card. `first` is the place of the facts among its words.
bool LacksCpus(const Line& row, size_t first) {
  const std::vector<std::string> cells =
      absl::StrSplit(absl::StripLeadingAsciiWhitespace(row.text), '\t');
  if (cells.size() > first) {
    return absl::StripAsciiWhitespace(cells[first]).empty();
  }
  // Without tabs, a lone number is far likelier a node than a card's only CPU.
  return row.words.size() > first &&
         std::ranges::all_of(row.words[first], absl::ascii_isdigit);
}

absl::Status ReadAffinity(const Header& header, const Line& row, Gpu& gpu) {
  const size_t first = 1 + header.devices.size();
  std::vector<std::string> facts(row.words.begin() + first, row.words.end());
  if (facts.size() < header.facts && LacksCpus(row, first)) {
    facts.insert(facts.begin(), "N/A");
  }
  for (size_t i = 0; i < std::min({facts.size(), header.facts, 2UL}); ++i) {
    if (facts[i] == "N/A" || facts[i] == "-1") continue;
    const std::optional<std::vector<int>> list = ParseCpuList(facts[i]);
    if (!list) {
      return Wrong(row, absl::StrFormat("\"%s\" is no list of %s",
                                        absl::CHexEscape(facts[i]),
                                        i == 0 ? "CPUs" : "NUMA nodes"));
    }
    if (i == 0) gpu.cpus = *list;
    if (i == 1 && list->size() == 1) gpu.numa_node = list->front();
  }
  return absl::OkStatus();
}

// `lines` begins with the header.
absl::StatusOr<Topology> ReadMatrix(absl::Span<const Line> lines) {
  const Header header = HeaderOf(lines[0]);
  std::vector<size_t> columns;  // Of the cards, among a row's words.
  for (size_t i = 0; i < header.devices.size(); ++i) {
    if (IsGpuLabel(header.devices[i])) columns.push_back(i + 1);
  }
  const int count = columns.size();
  if (count > kMaxGpus) return Wrong(lines[0], "there are too many cards");
  Topology topology;
  std::vector<std::vector<GpuLink>> cells(count, std::vector<GpuLink>(count));
  for (int a = 0; a < count; ++a) {
    const std::string& label = header.devices[columns[a] - 1];
    if (a + 1 >= std::ssize(lines) || lines[a + 1].words[0] != label) {
      return Wrong(lines[a], "the row of " + label + " does not follow");
    }
    const Line& row = lines[a + 1];
    if (row.words.size() <= header.devices.size()) {
      return Wrong(row, "the row of " + label + " is cut short");
    }
    for (int b = 0; b < count; ++b) {
      const std::string& word = row.words[columns[b]];
      GpuLink& cell = cells[a][b] = {std::min(a, b), std::max(a, b)};
      if (a == b ? word != "X" : !ParseLinkName(word, cell)) {
        return Wrong(
            row, absl::StrFormat("\"%s\" stands where %s should",
                                 absl::CHexEscape(word),
                                 a == b ? "X" : "a link such as PHB or NV2"));
      }
      if (b >= a) continue;
      if (cell != cells[b][a]) {
        return Wrong(
            row, absl::StrFormat("%s has %s to %s, which has %s back", label,
                                 cell.Name(), header.devices[columns[b] - 1],
                                 cells[b][a].Name()));
      }
      topology.links.push_back(cell);
    }
    Gpu& gpu = topology.gpus.emplace_back();
    RETURN_IF_ERROR(ReadAffinity(header, row, gpu));
    if (gpu.numa_node >= 0 && topology.FindNode(gpu.numa_node) == nullptr) {
      topology.nodes.push_back({.index = gpu.numa_node, .socket = -1});
    }
  }
  return topology;
}

}  // namespace

absl::StatusOr<Topology> ParseSmiMatrix(absl::string_view text) {
  const std::vector<Line> lines = LinesOf(text);
  // `nvidia-smi topo -p2p` prints a matrix too, which may have been pasted
  // first.
  absl::Status first_failure;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!IsHeader(lines[i])) continue;
    absl::StatusOr<Topology> matrix =
        ReadMatrix(absl::MakeSpan(lines).subspan(i));
    if (matrix.ok()) return matrix;
    first_failure.Update(matrix.status());
  }
  RETURN_IF_ERROR(first_failure);
  const auto row = std::ranges::find_if(lines, IsRow);
  if (row != lines.end()) return Wrong(*row, "this row has no header above it");
  return absl::NotFoundError("There is no matrix.");
}

bool ParseLinkName(absl::string_view name, GpuLink& link) {
  if (absl::ConsumePrefix(&name, "NV")) {
    link.kind = LinkKind::kNvLink;
    return absl::SimpleAtoi(name, &link.nvlinks) && link.nvlinks > 0 &&
           link.nvlinks < 1000;
  }
  if (name == "SOC") name = "SYS";  // As old drivers have it.
  for (const LinkKind kind :
       {LinkKind::kSwitch, LinkKind::kSwitches, LinkKind::kHostBridge,
        LinkKind::kNode, LinkKind::kSystem}) {
    link.kind = kind;
    if (link.Name() == name) return true;
  }
  return false;
}

}  // namespace motley

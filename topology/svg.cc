#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/units.h"
#include "topology/render.h"
#include "topology/wording.h"

namespace motley {
namespace {

// In pixels.
constexpr int kGap = 20;
constexpr int kLine = 17;
constexpr int kLetter = 7;  // At most, on average.
constexpr int kCardWidth = 190;
constexpr int kCardPitch = kCardWidth + kGap;
constexpr int kNarrowestNode = 320;
constexpr int kNodeTop = 48;
constexpr int kNodeHeight = 6 * kLine;
constexpr int kCardTop = kNodeTop + kNodeHeight + 40;
constexpr int kCardBottom = kCardTop + 5 * kLine;

// The sources of names leave out control characters. XML forbids two more.
std::string AsXmlText(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\uFFFE", ""},
                                    {"\uFFFF", ""}});
}

class Drawing {
 public:
  // The first line is the title.
  void Box(int x, int y, int width, int height, const char* fill,
           std::vector<std::string> lines) {
    absl::StrAppendFormat(
        &shapes_,
        R"(<rect x="%d" y="%d" width="%d" height="%d" rx="6" fill="%s" stroke="#667"/>)"
        "\n",
        x, y, width, height, fill);
    std::erase(lines, "");
    for (int i = 0; i < std::ssize(lines); ++i) {
      Text(x + width / 2, y + (i + 1) * kLine + 4, lines[i], i == 0, width);
    }
    Reach(x + width, y + height);
  }

  // Centred on `x`. What would be wider than `room` is set smaller.
  void Text(int x, int y, const std::string& text, bool bold, int room) {
    const int natural = std::max<int>(kLetter * text.size(), room);
    absl::StrAppendFormat(
        &words_, "<text x=\"%d\" y=\"%d\" font-size=\"%.1f\"%s>%s</text>\n", x,
        y, 12.0 * room / natural, bold ? R"( font-weight="bold")" : "",
        AsXmlText(text));
    Reach(x + room / 2, y);
  }

  void Path(const std::string& path, const char* colour, int thickness) {
    absl::StrAppendFormat(
        &shapes_,
        R"(<path d="%s" fill="none" stroke="%s" stroke-width="%d"/>)"
        "\n",
        path, colour, thickness);
  }

  // Hangs below the cards, the deeper the farther apart its ends are.
  void Arc(int from, int to, const GpuLink& link) {
    const int depth = 20 + std::abs(to - from) / 8;
    const int pull = kCardBottom + depth * 4 / 3;
    Path(absl::StrFormat("M%d %d C%d %d %d %d %d %d", from, kCardBottom, from,
                         pull, to, pull, to, kCardBottom),
         link.kind == LinkKind::kNvLink ? "#4a9a2a" : "#889",
         std::clamp(link.nvlinks, 1, 4));
    Text((from + to) / 2, kCardBottom + depth - 5, link.Name(), false, 60);
  }

  int width() const { return width_; }

  std::string Document() const {
    return absl::StrFormat(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" viewBox="0 0 %1$d %2$d" font-family="sans-serif" text-anchor="middle">
<rect width="%1$d" height="%2$d" fill="white"/>
%3$s%4$s</svg>
)",
        width_ + kGap, height_ + kGap, shapes_, words_);
  }

 private:
  void Reach(int x, int y) {
    width_ = std::max(width_, x);
    height_ = std::max(height_, y);
  }

  std::string shapes_;
  std::string words_;  // They lie on top.
  int width_ = 0;
  int height_ = 0;
};

std::vector<std::string> LinesOf(const NumaNode* node) {
  if (node == nullptr) return {"NUMA node not known"};
  std::vector<std::string> lines = CoreLines(*node);
  lines.insert(
      lines.begin(),
      {Listed({absl::StrCat("NUMA node ", node->index),
               node->socket >= 0 ? absl::StrCat("socket ", node->socket) : "",
               node->memory_bytes > 0 ? FormatBytes(node->memory_bytes) : ""}),
       node->cpu_name});
  return lines;
}

// Draws `node`, which may be null, and its cards, whose centres it records.
void DrawNode(const Topology& topology, const NumaNode* node, Drawing& drawing,
              std::vector<int>& centres) {
  std::vector<int> cards;
  for (int i = 0; i < std::ssize(topology.gpus); ++i) {
    if (topology.FindNode(topology.gpus[i].numa_node) == node)
      cards.push_back(i);
  }
  if (node == nullptr && cards.empty()) return;
  const int cards_width = std::ssize(cards) * kCardPitch - kGap;
  const int width = std::max(cards_width, kNarrowestNode);
  const int last = drawing.width();
  const int left = last == 0 ? kGap : last + 3 * kGap;
  if (last > 0 && node != nullptr) {
    const int middle = kNodeTop + kNodeHeight / 2;
    drawing.Path(absl::StrFormat("M%d %d H%d", last, middle, left), "#667", 3);
    drawing.Text((last + left) / 2, middle - 7, "SYS", false, 40);
  }
  drawing.Box(left, kNodeTop, width, kNodeHeight, "#e3ecfa", LinesOf(node));
  int x = left + (width - cards_width) / 2;
  for (const int i : cards) {
    const Gpu& gpu = topology.gpus[i];
    centres[i] = x + kCardWidth / 2;
    drawing.Path(absl::StrFormat("M%d %d V%d", centres[i],
                                 kNodeTop + kNodeHeight, kCardTop),
                 "#667", 1 + gpu.pcie.width / 4);
    drawing.Text(centres[i] + 52, kCardTop - 15, PcieText(gpu.pcie), false, 90);
    drawing.Box(
        x, kCardTop, kCardWidth, kCardBottom - kCardTop, "#e6f4dc",
        {absl::StrCat("GPU", i), gpu.name, MemoryAndArchitecture(gpu),
         Listed({gpu.bus_id,
                 gpu.celsius > 0 ? absl::StrCat(gpu.celsius, " °C") : ""})});
    x += kCardPitch;
  }
}

// Whether all pairs of more than four cards have the same NVLinks.
bool HasNvSwitch(const Topology& topology) {
  return topology.gpus.size() > 4 &&
         std::ranges::all_of(topology.links, [&](const GpuLink& link) {
           return link.nvlinks > 0 && link.nvlinks == topology.links[0].nvlinks;
         });
}

}  // namespace

std::string TopologyToSvg(const Topology& topology) {
  Drawing drawing;
  std::vector<int> centres(topology.gpus.size());
  for (const NumaNode& node : topology.nodes) {
    DrawNode(topology, &node, drawing, centres);
  }
  DrawNode(topology, nullptr, drawing, centres);
  const int width = std::max(drawing.width(), kNarrowestNode);
  if (HasNvSwitch(topology)) {
    for (const int centre : centres) {
      drawing.Path(absl::StrFormat("M%d %d v%d", centre, kCardBottom, kGap),
                   "#4a9a2a", 4);
    }
    drawing.Box(kGap, kCardBottom + kGap, width - kGap, 2 * kLine, "#cfe8bf",
                {topology.links[0].Name() + " between every pair"});
  } else {
    // With more cards, arcs for the far pairs would bury the near ones.
    const LinkKind farthest =
        centres.size() <= 4 ? LinkKind::kSystem : LinkKind::kSwitches;
    for (const GpuLink& link : topology.links) {
      if (link.kind <= farthest)
        drawing.Arc(centres[link.a], centres[link.b], link);
    }
  }
  drawing.Text((width + kGap) / 2, 28, Summary(topology), true, width - kGap);
  return drawing.Document();
}

}  // namespace motley

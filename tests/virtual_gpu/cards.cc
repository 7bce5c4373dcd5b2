#include "tests/virtual_gpu/cards.h"

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "base/units.h"

namespace motley::virtual_gpu {
namespace {

std::vector<Card> Catalogue() {
  // clang-format off
  return {
    //                               sm SMs   MHz     memory shared link
    {"gt710",   "GeForce GT 710",    35,  1,  954,  2 * kGiB, 48,  3000},
    {"gtx960",  "GeForce GTX 960",   52,  8, 1178,  4 * kGiB, 48, 12000},
    {"p100",    "Tesla P100",        60, 56, 1328, 16 * kGiB, 48, 12000},
    {"p104",    "P104-100",          61, 15, 1733,  8 * kGiB, 48,   800},
    {"v100",    "Tesla V100",        70, 80, 1370, 16 * kGiB, 96, 12000},
    {"rtx2080ti", "GeForce RTX 2080 Ti", 75, 68, 1545, 11 * kGiB, 64, 12000},
    {"rtx3070", "GeForce RTX 3070",  86, 46, 1725,  8 * kGiB, 99, 25000},
  };
  // clang-format on
}

std::vector<std::string_view> SplitAtCommas(std::string_view list) {
  std::vector<std::string_view> entries;
  for (size_t start = 0; !list.empty() && start <= list.size();) {
    entries.push_back(list.substr(start, list.find(',', start) - start));
    start += entries.back().size() + 1;
  }
  return entries;
}

// Reads "64M". Returns 0 for anything else.
int64_t ParseBytes(std::string_view text) {
  if (text.empty()) return 0;
  const size_t unit = std::string_view("KMG").find(text.back());
  int count = 0;
  if (unit == std::string_view::npos ||
      std::from_chars(&text.front(), &text.back(), count).ptr != &text.back()) {
    return 0;
  }
  return count * (kKiB << 10 * unit);
}

// The same in every process, and different within its first eight digits.
std::string Uuid(const Card& card) {
  char text[48];
  std::snprintf(text, sizeof(text),
                "GPU-%04xf0%02d-7669-7274-7561-6c20677075ff", card.slot,
                card.sm);
  return text;
}

}  // namespace

std::vector<Card> ParseCards(std::string_view list, std::string& error) {
  const std::vector<Card> catalogue = Catalogue();
  std::vector<Card> cards;
  for (const std::string_view entry : SplitAtCommas(list)) {
    const std::string_view key = entry.substr(0, entry.find(':'));
    const auto known = std::ranges::find(catalogue, key, &Card::key);
    if (known == catalogue.end()) {
      error =
          "There is no virtual card '" + std::string(key) + "'. Choose from";
      for (const Card& card : catalogue) error.append(" ").append(card.key);
      error += ".";
      return {};
    }
    Card card = *known;
    if (key != entry) {
      card.memory_bytes = ParseBytes(entry.substr(key.size() + 1));
      if (card.memory_bytes <= 0 || card.memory_bytes > known->memory_bytes) {
        error =
            "'" + std::string(entry) +
            "' needs a size such as 512K, 64M or 1G, of at most the card's " +
            std::to_string(known->memory_bytes / kGiB) + "G.";
        return {};
      }
    }
    card.slot = cards.size();
    card.uuid = Uuid(card);
    cards.push_back(card);
  }
  return cards;
}

std::vector<Card> VisibleCards(const std::vector<Card>& cards,
                               std::string_view visible) {
  std::vector<Card> chosen;
  for (const std::string_view entry : SplitAtCommas(visible)) {
    const auto named = [&](const Card& card) {
      return entry == std::to_string(card.slot) ||
             (entry.starts_with("GPU-") && card.uuid.starts_with(entry));
    };
    if (std::ranges::count_if(cards, named) != 1) break;
    chosen.push_back(*std::ranges::find_if(cards, named));
  }
  return chosen;
}

}  // namespace motley::virtual_gpu

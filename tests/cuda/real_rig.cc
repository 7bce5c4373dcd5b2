#include "absl/strings/str_cat.h"
#include "kernels/cuda/cards.h"
#include "tests/cuda/rig.h"

namespace motley {
namespace {

std::vector<TestCard> FindCards() {
  std::vector<TestCard> cards;
  for (const cuda::Card& card :
       cuda::ListCards().value_or(std::vector<cuda::Card>{})) {
    if (!card.problem.empty()) continue;
    const std::string name = absl::StrCat("cuda", card.index, "_sm", card.sm);
    cards.push_back({name, CudaOptions{.card = card.index}});
    cards.push_back(
        {name + "_plain", CudaOptions{.card = card.index, .plain = true}});
  }
  if (cards.empty()) cards.push_back({"no_card"});
  return cards;
}

}  // namespace

std::vector<TestCard> TestCards() {
  static const std::vector<TestCard> cards = FindCards();
  return cards;
}

void Prepare(const TestCard& /*card*/) {}

std::optional<int64_t> TakeBlasCalls() { return std::nullopt; }

}  // namespace motley

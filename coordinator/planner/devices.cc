#include "coordinator/planner/devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

// Whether `name` is `kind`, alone or with a number: "cpu", "cuda:1", "CUDA1".
bool IsDevice(absl::string_view name, absl::string_view kind) {
  if (!absl::StartsWithIgnoreCase(name, kind)) return false;
  name.remove_prefix(kind.size());
  absl::ConsumePrefix(&name, ":");
  return std::ranges::all_of(name, absl::ascii_isdigit);
}

bool IsCard(absl::string_view name) { return IsDevice(name, "cuda"); }

// Null if there is none of that number. "cuda" is the first.
const internal::Card* CardNamed(absl::string_view name,
                                const internal::CardList& cards) {
  const absl::string_view digits =
      name.substr(name.find_last_not_of("0123456789") + 1);
  int index = 0;
  if (!digits.empty() && !absl::SimpleAtoi(digits, &index)) return nullptr;
  return index < cards.cards_size() ? &cards.cards(index) : nullptr;
}

std::string NameOf(const internal::Card& card) {
  return absl::StrCat("cuda:", card.index());
}

// Why `card` cannot join the devices, or nothing if it can.
std::string Obstacle(const internal::Card* card,
                     const internal::CardList& cards,
                     const std::vector<Device>& devices) {
  if (card == nullptr) {
    if (cards.cards().empty()) return "no card was found.";
    return absl::StrFormat("the last card is cuda:%d.", cards.cards_size() - 1);
  }
  if (!card->problem().empty()) {
    return absl::StrCat("the ", card->name(), " cannot be used. ",
                        card->problem());
  }
  if (CardRoom(*card) < kSelfCheckBytes) {
    return absl::StrFormat(
        "the %s has room for %s, and any worker needs %s. Stop other programs "
        "that use it.",
        card->name(), FormatBytes(CardRoom(*card)),
        FormatBytes(kSelfCheckBytes));
  }
  if (std::ranges::count(devices, card, &Device::card) > 0) {
    return "a card takes only one worker.";
  }
  return "";
}

// The place in `names` of the only card that -sm none leaves.
int MainCardPlace(const std::vector<std::string>& names, int main_gpu,
                  std::vector<std::string>& notices) {
  std::vector<int> places;
  for (int place = 0; place < std::ssize(names); ++place) {
    if (IsCard(names[place])) places.push_back(place);
  }
  if (places.empty()) return -1;
  if (main_gpu < std::ssize(places)) return places[main_gpu];
  notices.push_back(absl::StrFormat(
      "Ignoring -mg: it is %d, and counts the cards from 0 to %d.", main_gpu,
      places.size() - 1));
  return places.front();
}

std::vector<double> SharesFor(size_t count, const PlanOptions& options,
                              std::vector<std::string>& notices) {
  std::vector<double> shares = options.layer_shares;
  if (shares.size() > count) {
    notices.push_back(absl::StrFormat(
        "-ts has %d shares for %d device%s; the surplus is dropped.",
        shares.size(), count, count == 1 ? "" : "s"));
  }
  shares.resize(count);
  return shares;
}

void NoteIdleFlags(const PlanOptions& options,
                   const std::vector<Device>& devices,
                   std::vector<std::string>& notices) {
  const auto ignore = [&](absl::string_view flag, absl::string_view reason) {
    notices.push_back(absl::StrCat("Ignoring ", flag, ": ", reason, "."));
  };
  const std::string& mode = options.split_mode;
  if (options.splits_tensors()) {
    if (devices.size() < 2) ignore("-sm", "there is only one device");
  } else if (mode != "layer" && mode != "none") {
    ignore("-sm", "the modes are layer, tensor, row and none");
  }
  if (std::ranges::none_of(devices, &Device::is_card)) {
    constexpr absl::string_view kReason = "every layer runs on the CPU";
    if (options.gpu_layers > 0) ignore("-ngl", kReason);
    if (mode == "none") ignore("-sm", kReason);
    if (options.main_gpu) ignore("-mg", kReason);
    return;
  }
  if (mode != "none" && options.main_gpu) {
    ignore("-mg", "it applies only with -sm none");
  }
  if (options.splits_tensors() && options.gpu_layers &&
      !std::ranges::all_of(devices, &Device::is_card)) {
    ignore("-ngl", "every device has a part of every layer");
  }
}

}  // namespace

bool HasShares(absl::Span<const Device> devices) {
  return std::ranges::max(devices, {}, &Device::share).share > 0;
}

bool MayUseCards(const PlanOptions& options) {
  // The head cannot go to a card without a layer.
  if (options.gpu_layers.value_or(2) < 2) return false;
  if (options.split_mode == "none" && options.main_gpu.value_or(0) < 0) {
    return false;
  }
  return options.devices.empty() ||
         std::ranges::any_of(options.devices, IsCard);
}

absl::StatusOr<std::vector<Device>> ChooseDevices(
    const internal::CardList& cards, const PlanOptions& options,
    std::vector<std::string>& notices) {
  const bool may_use_cards = MayUseCards(options);
  std::vector<std::string> names = options.devices;
  if (may_use_cards && names.empty()) {
    for (const auto& card : cards.cards()) names.push_back(NameOf(card));
  }
  if (may_use_cards && !cards.problem().empty()) {
    notices.push_back(absl::StrCat("No card is used. ", cards.problem()));
  }
  const std::vector<double> shares =
      SharesFor(std::max<size_t>(names.size(), 1), options, notices);
  const bool one_card = may_use_cards && options.split_mode == "none";
  const int main_place =
      one_card ? MainCardPlace(names, options.main_gpu.value_or(0), notices)
               : -1;

  std::vector<Device> devices;
  for (int place = 0; place < std::ssize(names); ++place) {
    const std::string& name = names[place];
    const auto is = [&](absl::string_view kind) {
      return IsDevice(name, kind);
    };
    // With one card, as in llama.cpp, -ts has nothing to divide.
    Device device = {.number = place + 1,
                     .share = main_place < 0 ? shares[place] : 0};
    std::string obstacle;
    if (is("cpu")) {
      device.name = absl::AsciiStrToLower(name);
    } else if (is("cuda")) {
      if (!may_use_cards || (one_card && place != main_place)) continue;
      device.card = CardNamed(name, cards);
      obstacle = Obstacle(device.card, cards, devices);
      if (device.is_card()) device.name = NameOf(*device.card);
    } else if (is("vulkan") || is("rocm") || is("sycl")) {
      obstacle = "cards run only through CUDA, under names such as cuda:0.";
    } else if (is("none")) {
      continue;
    } else {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--devices has the unknown entry \"%s\". List one entry a worker, "
          "such as cuda:0,cuda:1,cpu.",
          name));
    }
    if (obstacle.empty()) {
      devices.push_back(std::move(device));
    } else {
      notices.push_back(
          absl::StrFormat("Device %s is dropped: %s", name, obstacle));
    }
  }
  NoteIdleFlags(options, devices, notices);
  if (std::ranges::all_of(devices, &Device::is_card)) {
    devices.insert(devices.begin(), {.name = "cpu"});
  }
  return devices;
}

}  // namespace motley

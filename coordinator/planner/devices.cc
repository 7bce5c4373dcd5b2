#include "coordinator/planner/devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "kernels/card_memory.h"
#include "topology/catalogue.h"

namespace motley {
namespace {

constexpr char kNotLent[] =
    "the --devices of its `motley worker` leave it out.";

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

// Why `card` cannot join the devices, or nothing if it can.
std::string Obstacle(const internal::Card* card, const Offer& offer,
                     const std::vector<Device>& devices) {
  const internal::CardList& cards = offer.cards;
  if (card == nullptr) {
    if (cards.cards().empty()) return "no card was found.";
    return absl::StrFormat("the last card is cuda:%d.", cards.cards_size() - 1);
  }
  if (!offer.Lends(NameOfCard(*card))) return kNotLent;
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

bool AllowsCards(const PlanOptions& options) {
  // The head cannot go to a card without a layer.
  return options.gpu_layers.value_or(2) >= 2 &&
         (options.split_mode != "none" || options.main_gpu.value_or(0) >= 0);
}

bool HasUsableCard(const Offer& offer, const PlanOptions& options) {
  const auto usable = [&](const internal::Card& card) {
    return Obstacle(&card, offer, {}).empty();
  };
  return AllowsCards(options) &&
         std::ranges::any_of(offer.cards.cards(), usable);
}

// What a machine as a whole stands for: its own --devices, or else its cards,
// and its CPU if that is wanted in their place.
void AddMachine(Offers offers, int machine, bool or_cpu,
                const PlanOptions& options, std::vector<Place>& places) {
  const Offer& offer = offers[machine];
  for (const std::string& name : offer.devices)
    places.push_back({machine, name});
  if (!offer.devices.empty()) return;
  if (AllowsCards(options)) {
    for (const internal::Card& card : offer.cards.cards()) {
      places.push_back({machine, NameOfCard(card)});
    }
  }
  if (or_cpu && !HasUsableCard(offer, options)) {
    places.push_back({machine, "cpu"});
  }
}

// --devices, or else all machines in turn.
absl::StatusOr<std::vector<Place>> PlacesOf(Offers offers,
                                            const PlanOptions& options) {
  std::vector<Place> places;
  for (const std::string& entry : options.devices) {
    ASSIGN_OR_RETURN(const Place place, PlaceOf(entry, offers, "--devices"));
    if (place.device.empty()) {
      AddMachine(offers, place.machine, /*or_cpu=*/true, options, places);
    } else {
      places.push_back(place);
    }
  }
  if (!options.devices.empty()) return places;

  // Beside another machine's cards, the coordinator's CPU is only a reserve.
  const auto has_card = [&](const Offer& o) {
    return HasUsableCard(o, options);
  };
  AddMachine(offers, 0,
             offers.size() > 1 && std::ranges::none_of(offers, has_card),
             options, places);
  for (int machine = 1; machine < std::ssize(offers); ++machine) {
    AddMachine(offers, machine, /*or_cpu=*/true, options, places);
  }
  // Another machine's CPU that is to host experts has work enough.
  for (const std::string& entry : options.expert_hosts) {
    ASSIGN_OR_RETURN(const Place host, PlaceOf(entry, offers, "--experts-on"));
    std::erase_if(places, [&](const Place& place) {
      return place.machine > 0 && place.machine == host.machine &&
             !IsCard(place.device);
    });
  }
  return places;
}

void DivideMemory(std::vector<Device>& devices) {
  for (Device& device : devices) {
    if (device.is_card()) continue;
    const auto shares_it = [&](const Device& other) {
      return !other.is_card() && other.machine == device.machine;
    };
    device.sharers =
        static_cast<int>(std::ranges::count_if(devices, shares_it));
  }
}

// The link that was measured through CUDA counts for more than the topology's.
void LookUpRates(Device& device) {
  const internal::Card& card = *device.card;
  Gpu gpu = {
      .name = card.name(), .sm = card.sm(), .memory_bytes = card.total_bytes()};
  if (const Gpu* known = device.offer->topology.FindGpu(card.uuid())) {
    gpu = *known;
  } else {
    EstimateRates(gpu);
  }
  device.rates = gpu.rates;
  device.link_bytes_per_second =
      card.link_bytes_per_second() > 0
          ? static_cast<double>(card.link_bytes_per_second())
          : gpu.upload_bytes_per_second;
}

// The place in `names` of the only card that -sm none leaves.
int MainCardPlace(const std::vector<Place>& names, int main_gpu,
                  std::vector<std::string>& notices) {
  std::vector<int> places;
  for (int place = 0; place < std::ssize(names); ++place) {
    if (IsCard(names[place].device)) places.push_back(place);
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
  } else if (mode != "auto" && mode != "layer" && mode != "none") {
    ignore("-sm", "the modes are auto, layer, tensor, row and none");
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
  if (IsCard(options.encoder_on)) return true;
  return AllowsCards(options) && (options.devices.empty() ||
                                  std::ranges::any_of(options.devices, IsCard));
}

absl::StatusOr<std::vector<Device>> ChooseDevices(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices) {
  ASSIGN_OR_RETURN(const std::vector<Place> places, PlacesOf(offers, options));
  const bool may_use_cards =
      AllowsCards(options) &&
      (options.devices.empty() ||
       std::ranges::any_of(places, IsCard, &Place::device));
  for (const Offer& offer : offers) {
    if (!may_use_cards || offer.cards.problem().empty()) continue;
    notices.push_back(absl::StrCat("No card is used",
                                   offer.host.empty() ? "" : " on ", offer.host,
                                   ". ", offer.cards.problem()));
  }
  const std::vector<double> shares =
      SharesFor(std::max<size_t>(places.size(), 1), options, notices);
  const bool one_card = may_use_cards && options.split_mode == "none";
  const int main_place =
      one_card ? MainCardPlace(places, options.main_gpu.value_or(0), notices)
               : -1;

  std::vector<Device> devices;
  for (int place = 0; place < std::ssize(places); ++place) {
    const Offer& offer = offers[places[place].machine];
    const std::string& name = places[place].device;
    const auto is = [&](absl::string_view kind) {
      return IsDevice(name, kind);
    };
    // With one card, as in llama.cpp, -ts has nothing to divide.
    Device device = {.number = place + 1,
                     .share = main_place < 0 ? shares[place] : 0,
                     .machine = places[place].machine,
                     .offer = &offer};
    std::string obstacle;
    if (is("cpu")) {
      device.name = offer.NameOf(absl::AsciiStrToLower(name));
      if (!offer.Lends("cpu")) obstacle = kNotLent;
    } else if (is("cuda")) {
      if (!may_use_cards || (one_card && place != main_place)) continue;
      device.card = CardNamed(name, offer.cards);
      obstacle = Obstacle(device.card, offer, devices);
      if (device.is_card()) {
        device.name = offer.NameOf(NameOfCard(*device.card));
      }
    } else if (is("vulkan") || is("rocm") || is("sycl")) {
      obstacle = "cards run only through CUDA, under names such as cuda:0.";
    } else if (is("none")) {
      continue;
    } else {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--devices has the unknown entry \"%s\". List one entry a worker, "
          "such as cuda:0,cuda:1,cpu.",
          offer.NameOf(name)));
    }
    if (obstacle.empty()) {
      if (device.is_card()) LookUpRates(device);
      devices.push_back(std::move(device));
    } else {
      notices.push_back(absl::StrFormat("Device %s is dropped: %s",
                                        offer.NameOf(name), obstacle));
    }
  }
  NoteIdleFlags(options, devices, notices);
  if (std::ranges::all_of(devices, &Device::is_card)) {
    devices.insert(devices.begin(), {.name = "cpu", .offer = offers.data()});
  }
  DivideMemory(devices);
  return devices;
}

absl::StatusOr<std::optional<Device>> NamedCard(
    const std::string& name, Offers offers, std::vector<std::string>& notices) {
  ASSIGN_OR_RETURN(const std::vector<Device> devices,
                   ChooseDevices(offers, {.devices = {name}}, notices));
  if (!devices.back().is_card()) return std::nullopt;
  return devices.back();
}

absl::StatusOr<std::optional<Device>> NamedStreamer(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices) {
  const std::string& name = options.stream_on;
  if (name == "auto" || name == "none") return std::nullopt;
  ASSIGN_OR_RETURN(const Place place, PlaceOf(name, offers, "--stream-on"));
  if (IsCard(place.device)) return NamedCard(name, offers, notices);
  return absl::InvalidArgumentError(absl::StrFormat(
      "--stream-on is \"%s\". Pass a card such as cuda:1, auto or none.",
      name));
}

}  // namespace motley

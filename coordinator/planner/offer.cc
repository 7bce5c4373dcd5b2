#include "coordinator/planner/offer.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/units.h"
#include "topology/catalogue.h"

namespace motley {
namespace {

constexpr int kOldestSm = 52;
// For a context and cuBLAS, by estimate.
constexpr int64_t kMostCudaBytes = 400 * kMiB;

// Returns whether there were any.
bool DropSlowCores(std::vector<NumaNode>& nodes, std::optional<int> threads) {
  std::vector<CoreKind> kinds;
  for (const NumaNode& node : nodes) {
    for (const CpuCore& core : node.cores) kinds.push_back(core.kind);
  }
  if (kinds.empty()) return false;
  const CoreKind fastest = std::ranges::min(kinds);
  const auto fast = std::ranges::count(kinds, fastest);
  if (fast == std::ssize(kinds) || threads > fast) return false;
  for (NumaNode& node : nodes) {
    double all = 0;
    double kept = 0;
    for (const CpuCore& core : node.cores) {
      all += core.speed;
      if (core.kind == fastest) kept += core.speed;
    }
    std::erase_if(node.cores,
                  [&](const CpuCore& core) { return core.kind != fastest; });
    if (node.cores.empty()) continue;
    node.rates.fp32_ops_per_second *= kept / all;
    node.rates.int8_ops_per_second *= kept / all;
  }
  return true;
}

}  // namespace

Offer OfferOf(Topology topology, internal::CardList cards,
              std::optional<int> threads) {
  Offer offer = {.machine = {0, topology.memory_bytes, topology.swap_bytes},
                 .cards = std::move(cards),
                 .threads = threads,
                 .has_slow_cores = DropSlowCores(topology.nodes, threads)};
  std::erase_if(topology.nodes,
                [](const NumaNode& node) { return node.cores.empty(); });
  Machine& machine = offer.machine;
  for (const NumaNode& node : topology.nodes) {
    Machine::Node& own = machine.nodes.emplace_back();
    own.cores = static_cast<int>(node.cores.size());
    for (const CpuCore& core : node.cores) {
      own.cpus.insert(own.cpus.end(), core.cpus.begin(), core.cpus.end());
    }
    std::ranges::sort(own.cpus);
    machine.cores += own.cores;
  }
  machine.cores = std::max(std::min(machine.cores, topology.usable_cores), 1);
  offer.topology = std::move(topology);
  return offer;
}

Offer ImaginedOffer(Topology topology, std::optional<int> threads) {
  internal::CardList cards;
  for (Gpu& gpu : topology.gpus) {
    internal::Card& card = *cards.add_cards();
    card.set_index(cards.cards_size() - 1);
    gpu.uuid = absl::StrCat("imagined-", card.index());
    card.set_uuid(gpu.uuid);
    card.set_name(gpu.name.empty() ? "card" : gpu.name);
    card.set_sm(gpu.sm);
    card.set_total_bytes(gpu.memory_bytes);
    card.set_free_bytes(gpu.memory_bytes -
                        std::min(gpu.memory_bytes / 10, kMostCudaBytes));
    card.set_link_bytes_per_second(
        static_cast<int64_t>(gpu.upload_bytes_per_second));
    if (gpu.memory_bytes == 0) {
      card.set_problem("Its memory is not known. Name the cards with --cards.");
    } else if (gpu.sm > 0 && gpu.sm < kOldestSm) {
      card.set_problem(absl::StrCat("It is too old: sm_", gpu.sm, "."));
    }
  }
  return OfferOf(std::move(topology), std::move(cards), threads);
}

void EstimateNodes(Offer& offer) {
  std::vector<NumaNode>& nodes = offer.topology.nodes;
  if (!nodes.empty()) return;
  const Machine& machine = offer.machine;
  nodes.resize(std::max<size_t>(machine.nodes.size(), 1));
  for (size_t n = 0; n < nodes.size(); ++n) {
    const int cores =
        machine.nodes.empty() ? machine.cores : machine.nodes[n].cores;
    nodes[n].cores.resize(std::max(cores, 1));
    EstimateRates(nodes[n]);
  }
}

std::string Offer::NameOf(absl::string_view device) const {
  return absl::StrCat(host, host.empty() ? "" : "/", device);
}

bool Offer::Lends(absl::string_view device) const {
  return devices.empty() || absl::c_linear_search(devices, device);
}

absl::StatusOr<Place> PlaceOf(absl::string_view entry, Offers offers,
                              absl::string_view flag) {
  const size_t slash = entry.find('/');
  const bool bare = slash == absl::string_view::npos;
  if (bare && (IsDevice(entry, "cpu") || IsDevice(entry, "cuda"))) {
    return Place{0, std::string(entry)};
  }
  std::vector<absl::string_view> hosts;
  for (int machine = 1; machine < std::ssize(offers); ++machine) {
    hosts.emplace_back(offers[machine].host);
    if (absl::EqualsIgnoreCase(hosts.back(), entry.substr(0, slash))) {
      return Place{machine, bare ? "" : std::string(entry.substr(slash + 1))};
    }
  }
  if (hosts.empty()) {
    if (bare) return Place{0, std::string(entry)};
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s names %s, on another host. Pass --listen-workers and "
        "--expect-workers, so that it can join.",
        flag, entry));
  }
  if (bare && IsDevice(entry, "none")) return Place{0, std::string(entry)};
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s names %s, but the hosts that have joined are: %s. Write HOST/DEVICE, "
      "such as %s/cpu, or a device alone for this machine's.",
      flag, entry, absl::StrJoin(hosts, ", "), hosts.front()));
}

std::string NameOfCard(const internal::Card& card) {
  return absl::StrCat("cuda:", card.index());
}

bool IsDevice(absl::string_view name, absl::string_view kind) {
  if (!absl::StartsWithIgnoreCase(name, kind)) return false;
  name.remove_prefix(kind.size());
  absl::ConsumePrefix(&name, ":");
  return std::ranges::all_of(name, absl::ascii_isdigit);
}

}  // namespace motley

#include "coordinator/planner/expert_hosts.h"

#include <algorithm>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "kernels/ferry.h"

namespace motley {
namespace {

int NodesOf(const Offer& offer) {
  return std::max<int>(offer.machine.nodes.size(), 1);
}

// Hosts without a number take the nodes in turn.
absl::StatusOr<int> NodeNamed(const std::string& entry,
                              const std::string& device, int place, int nodes) {
  const std::string lower = absl::AsciiStrToLower(device);
  absl::string_view rest = lower;
  int node = place % nodes;
  if (absl::ConsumePrefix(&rest, "cpu") &&
      (rest.empty() || absl::SimpleAtoi(absl::StripPrefix(rest, ":"), &node)) &&
      node >= 0) {
    if (node < nodes) return node;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--experts-on names %s, but the last NUMA node is cpu:%d. Write cpu to "
        "have one chosen.",
        entry, nodes - 1));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "--experts-on has the entry \"%s\". List one CPU worker an entry, such "
      "as cpu,cpu, or cpu:0,cpu:1 to choose their NUMA nodes.",
      entry));
}

void AddHost(Offers offers, int machine, Range nodes, ExpertHosts& hosts) {
  const Offer& offer = offers[machine];
  hosts.devices.push_back(
      {.name = offer.NameOf(absl::StrCat("cpu:", nodes.begin)),
       .machine = machine,
       .offer = &offer,
       .nodes = nodes});
}

void AddHostsByNode(const ModelSpec& model, Offers offers, int machine,
                    ExpertHosts& hosts) {
  if (!HasExperts(model)) return;
  // With more hosts than an expert has blocks, some would be idle.
  const WeightSource& down =
      std::get<MoeSpec>(model.blocks.front().feed_forward).routed.down;
  const int nodes = NodesOf(offers[machine]);
  const int count =
      std::min(nodes, down.cols / InfoOf(down.type).block_weights);
  for (int h = 0; h < count; ++h) {
    AddHost(offers, machine, {h * nodes / count, (h + 1) * nodes / count},
            hosts);
  }
}

absl::Status AddNamedHosts(const ModelSpec& model, Offers offers,
                           const std::string& entry, ExpertHosts& hosts) {
  ASSIGN_OR_RETURN(const Place place, PlaceOf(entry, offers, "--experts-on"));
  const Offer& offer = offers[place.machine];
  if (!offer.Lends("cpu")) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--experts-on names %s, but %s does not lend its CPU. Add cpu to the "
        "--devices of its `motley worker`.",
        entry, offer.host));
  }
  if (place.device.empty()) {
    AddHostsByNode(model, offers, place.machine, hosts);
    return absl::OkStatus();
  }
  const auto before = static_cast<int>(
      std::ranges::count(hosts.devices, place.machine, &Device::machine));
  ASSIGN_OR_RETURN(const int node,
                   NodeNamed(entry, place.device, before, NodesOf(offer)));
  AddHost(offers, place.machine, {node, node + 1}, hosts);
  return absl::OkStatus();
}

}  // namespace

bool HasExperts(const ModelSpec& model) {
  return std::holds_alternative<MoeSpec>(model.blocks.front().feed_forward);
}

absl::StatusOr<ExpertHosts> ChooseExpertHosts(
    const ModelSpec& model, Offers offers, const PlanOptions& options,
    absl::Span<const Device> devices, std::vector<std::string>& notices) {
  const bool named = !options.expert_hosts.empty();
  if (std::ssize(options.expert_hosts) > kMaxExpertHosts) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--experts-on lists more than %d hosts. One for each NUMA node is "
        "enough.",
        kMaxExpertHosts));
  }
  ExpertHosts hosts = {
      .layers =
          std::min(options.hosted_layers.value_or(named ? model.layers() : 0),
                   model.layers()),
      .serve_cpus = named};
  for (const std::string& entry : options.expert_hosts) {
    RETURN_IF_ERROR(AddNamedHosts(model, offers, entry, hosts));
  }
  if (options.hosted_layers == 0) return ExpertHosts{};

  const auto ignore = [&](absl::string_view reason) {
    if (hosts.layers == 0) return ExpertHosts{};
    const bool all = options.hosted_layers == PlanOptions::kAllLayers;
    notices.push_back(absl::StrCat(
        "Ignoring ",
        named ? "--experts-on" : (all ? "--cpu-moe" : "--n-cpu-moe"), ": ",
        reason, "."));
    return ExpertHosts{};
  };
  if (!HasExperts(model)) return ignore("this model has no experts");
  if (named) return hosts;
  const auto card = std::ranges::find_if(devices, &Device::is_card);
  if (card == devices.end()) return ignore("every layer runs on the CPU");
  AddHostsByNode(model, offers, card->offer->Lends("cpu") ? card->machine : 0,
                 hosts);
  return hosts;
}

}  // namespace motley

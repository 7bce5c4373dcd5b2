#include "coordinator/planner/expert_hosts.h"

#include <algorithm>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace motley {
namespace {

constexpr int kMaxHosts = 64;

// Hosts without a number take the nodes in turn.
absl::StatusOr<int> NodeNamed(const std::string& entry, int place, int nodes) {
  const std::string lower = absl::AsciiStrToLower(entry);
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

}  // namespace

bool HasExperts(const ModelSpec& model) {
  return std::holds_alternative<MoeSpec>(model.blocks.front().feed_forward);
}

absl::StatusOr<ExpertHosts> ChooseExpertHosts(
    const ModelSpec& model, const Machine& machine, const PlanOptions& options,
    bool has_card, std::vector<std::string>& notices) {
  const int nodes = std::max<int>(machine.nodes.size(), 1);
  const bool named = !options.expert_hosts.empty();
  if (std::ssize(options.expert_hosts) > kMaxHosts) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--experts-on lists more than %d hosts. One for each NUMA node is "
        "enough.",
        kMaxHosts));
  }
  ExpertHosts hosts = {
      .layers =
          std::min(options.hosted_layers.value_or(named ? model.layers() : 0),
                   model.layers()),
      .serve_cpus = named};
  for (const std::string& entry : options.expert_hosts) {
    ASSIGN_OR_RETURN(
        const int node,
        NodeNamed(entry, static_cast<int>(hosts.nodes.size()), nodes));
    hosts.nodes.push_back({node, node + 1});
  }
  if (hosts.layers == 0) return ExpertHosts{};

  const auto ignore = [&](absl::string_view reason) {
    const bool all = options.hosted_layers == PlanOptions::kAllLayers;
    notices.push_back(absl::StrCat(
        "Ignoring ",
        named ? "--experts-on" : (all ? "--cpu-moe" : "--n-cpu-moe"), ": ",
        reason, "."));
    return ExpertHosts{};
  };
  if (!HasExperts(model)) return ignore("this model has no experts");
  if (named) return hosts;
  if (!has_card) return ignore("every layer runs on the CPU");
  // With more hosts than an expert has blocks, some would be idle.
  const WeightSource& down =
      std::get<MoeSpec>(model.blocks.front().feed_forward).routed.down;
  const int count =
      std::min(nodes, down.cols / InfoOf(down.type).block_weights);
  for (int h = 0; h < count; ++h) {
    hosts.nodes.push_back({h * nodes / count, (h + 1) * nodes / count});
  }
  return hosts;
}

}  // namespace motley

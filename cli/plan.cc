#include <algorithm>
#include <cmath>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/ollama_settings.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/rivals.h"
#include "coordinator/planner/wanted_model.h"
#include "coordinator/supervisor/card_probe.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"
#include "model/hub/store.h"
#include "topology/sources.h"

namespace motley {
namespace {

using hub::Quoted;
using Worker = internal::WorkerPlan;

absl::StatusOr<Offer> OfferFor(const PlanCommand& command) {
  const ImaginedRig& rig = command.rig;
  const PlanOptions& options = command.plan;
  Topology topology;
  if (!command.from.empty()) {
    ASSIGN_OR_RETURN(topology, ReadTopology(command.from));
    ASSIGN_OR_RETURN(topology, ImagineTopology(rig, std::move(topology)));
  } else if (!rig.cards.empty() || !rig.cpus.empty() || rig.memory_bytes ||
             rig.nvlink) {
    ASSIGN_OR_RETURN(topology, ImagineTopology(rig));
  } else {
    return OfferOf(ThisTopology(),
                   MayUseCards(options) ? ProbeCards() : internal::CardList(),
                   options.threads);
  }
  for (const std::string& note : topology.notes) Tell(note);
  return ImaginedOffer(std::move(topology), options.threads);
}

// Of a worker's device. The CPU workers of a machine share its RAM.
struct Memory {
  int64_t planned() const { return weights + cache + scratch; }

  int64_t weights = 0;
  int64_t cache = 0;
  int64_t scratch = 0;
  int64_t free = 0;
  int64_t capacity = 0;
};

Memory MemoryOf(const Worker& worker, const internal::Plan& plan,
                const Offer& offer) {
  const auto planned = [](const Worker& w) {
    return DeviceBytes(w.budget()) +
           (w.has_cpu() ? w.budget().checkpoint_bytes() : 0);
  };
  Memory memory = {.weights = worker.budget().weight_bytes(),
                   .scratch = worker.budget().scratch_bytes()};
  memory.cache = planned(worker) - memory.weights - memory.scratch;
  if (worker.has_cuda()) {
    memory.capacity = worker.cuda().card().total_bytes();
    memory.free = CardRoom(worker.cuda().card()) - planned(worker);
    return memory;
  }
  memory.free = memory.capacity = offer.machine.memory_bytes;
  for (const Worker& other : plan.workers()) {
    if (other.has_cpu()) memory.free -= planned(other);
  }
  memory.free = std::max<int64_t>(memory.free, 0);
  return memory;
}

// What is neither the worker's nor free stays blank.
std::string Bar(const Memory& memory) {
  constexpr size_t kWidth = 30;
  std::string bar;
  double so_far = 0;
  for (const auto& [bytes, mark] :
       {std::pair{memory.weights, '#'}, std::pair{memory.cache, '='},
        std::pair{memory.scratch, '+'}, std::pair{memory.free, '.'}}) {
    so_far += static_cast<double>(bytes) / static_cast<double>(memory.capacity);
    bar.resize(std::lround(std::min(so_far, 1.0) * kWidth), mark);
  }
  bar.resize(kWidth, ' ');
  return bar;
}

std::string HardwareOf(const Worker& worker, const Offer& offer) {
  if (worker.has_cuda()) return worker.cuda().card().name();
  const std::vector<NumaNode>& nodes = offer.topology.nodes;
  const bool named = !nodes.empty() && !nodes[0].cpu_name.empty();
  return named ? nodes[0].cpu_name : "CPU";
}

std::string AsText(const Planned& planned, const Offer& offer,
                   const std::vector<Rival>& rivals) {
  const internal::Plan& plan = planned.plan;
  std::vector<std::string> lines = {DescribeContext(plan), ""};
  for (const Worker& worker : plan.workers()) {
    const Memory memory = MemoryOf(worker, plan, offer);
    const int threads = worker.cpu().threads();
    lines.push_back(absl::StrFormat(
        "%-7s %s, %s%s: %s", worker.name(), HardwareOf(worker, offer),
        FormatBytes(memory.capacity),
        threads == 0
            ? ""
            : absl::StrCat(", ", threads, threads > 1 ? " threads" : " thread"),
        DescribeWork(worker)));
    lines.push_back(absl::StrFormat(
        "        [%s] # weights %s, = cache %s, + scratch %s, . free %s",
        Bar(memory), FormatBytes(memory.weights), FormatBytes(memory.cache),
        FormatBytes(memory.scratch), FormatBytes(memory.free)));
  }
  lines.emplace_back();
  lines.push_back(absl::StrCat(
      "The embedding table stays in the file; the output head is with layer ",
      plan.stages().rbegin()->layers().end() - 1));
  std::ranges::move(DescribeExtras(plan), std::back_inserter(lines));
  std::ranges::move(DescribeForecast(planned), std::back_inserter(lines));
  const Forecast& forecast = planned.forecast;
  lines.push_back("Bottleneck of prefill: " + forecast.prefill.bottleneck());
  lines.push_back("Bottleneck of decode: " + forecast.decode.bottleneck());

  if (!rivals.empty()) {
    lines.push_back(absl::StrFormat(
        "\nRunners-up, for a prompt of %d tokens and %d new ones:",
        kPromptTokens, kNewTokens));
  }
  for (const Rival& rival : rivals) {
    lines.push_back(absl::StrFormat(
        "  %-24s prefill %6.1f, decode %5.1f: %s", rival.flags,
        rival.forecast.prefill.tokens_per_second(),
        rival.forecast.decode.tokens_per_second(), rival.verdict));
  }
  return absl::StrJoin(lines, "\n") + "\n";
}

std::string SpeedsAsJson(const Forecast& forecast) {
  return absl::StrFormat(
      R"("prefill_tokens_per_second": %.9g, "decode_tokens_per_second": %.9g)",
      forecast.prefill.tokens_per_second(),
      forecast.decode.tokens_per_second());
}

std::string AsJson(int index, const internal::Plan& plan, const Offer& offer) {
  const Worker& worker = plan.workers(index);
  const Memory memory = MemoryOf(worker, plan, offer);
  bool streams = false;
  for (const internal::Stage& stage : plan.stages()) {
    for (const internal::StageMember& member : stage.members()) {
      streams |= member.worker() == index && member.layers(0).streamed();
    }
  }
  return absl::StrFormat(
      R"({"device": %s, "hardware": %s, "part": "%s", "first_layer": %d, )"
      R"("layer_count": %d, "threads": %d, "cpus": [%s], "cached_experts": %d, )"
      R"("streams_experts": %s, "encodes_images": %s, "weight_bytes": %d, )"
      R"("cache_bytes": %d, "scratch_bytes": %d, "planned_bytes": %d, )"
      R"("free_bytes": %d, "capacity_bytes": %d})",
      Quoted(worker.name() == "cpu" ? "cpu:0" : worker.name()),
      Quoted(HardwareOf(worker, offer)),
      absl::AsciiStrToLower(Worker::Part_Name(worker.part())),
      worker.layers().begin(), worker.layers().end() - worker.layers().begin(),
      worker.cpu().threads(), absl::StrJoin(worker.cpu().cpus(), ", "),
      worker.cached_experts(), streams ? "true" : "false",
      plan.has_encoder() && plan.encoder().worker() == index ? "true" : "false",
      memory.weights, memory.cache, memory.scratch, memory.planned(),
      memory.free, memory.capacity);
}

std::string AsJson(const Planned& planned, const Offer& offer,
                   const std::vector<Rival>& rivals) {
  const internal::Plan& plan = planned.plan;
  const internal::Capacity& capacity = plan.capacity();
  const Forecast& forecast = planned.forecast;
  std::vector<std::string> workers(plan.workers_size());
  for (int w = 0; w < plan.workers_size(); ++w) {
    workers[w] = AsJson(w, plan, offer);
  }
  const auto text = [](std::string* out, const std::string& value) {
    out->append(Quoted(value));
  };
  const auto rival = [](std::string* out, const Rival& r) {
    absl::StrAppendFormat(out, R"({"flags": %s, %s, "reason": %s})",
                          Quoted(r.flags), SpeedsAsJson(r.forecast),
                          Quoted(r.verdict));
  };
  return absl::StrFormat(
      R"({"context_tokens": %d, "request_context_tokens": %d, "slots": %d, )"
      R"("step_tokens": %d, "draft_tokens": %d, "workers": [%s], )"
      R"("unused_cards": [%s], "predicted": {%s, "estimate": true, )"
      R"("prefill_bottleneck": %s, "decode_bottleneck": %s}, )"
      R"("runners_up": [%s], "notices": [%s]})"
      "\n",
      capacity.pages() * kPageTokens, capacity.sequence_tokens(),
      capacity.slots(), capacity.step_rows(), capacity.draft_rows(),
      absl::StrJoin(workers, ", "),
      absl::StrJoin(planned.idle_cards, ", ", text), SpeedsAsJson(forecast),
      Quoted(forecast.prefill.bottleneck()),
      Quoted(forecast.decode.bottleneck()), absl::StrJoin(rivals, ", ", rival),
      absl::StrJoin(planned.notices, ", ", text));
}

}  // namespace

absl::Status Execute(const PlanCommand& command) {
  PlanOptions options = command.plan;
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(const FoundModel found, FindModelAndSettings(command.model));
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(found.path));
  if (RequestDefaults unused; found.ollama) {
    RETURN_IF_ERROR(ApplyOllamaSettings(*found.ollama, unused, options));
  }
  options.stored_encoder = found.encoder();
  std::vector<std::string> notices;
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices));
  ASSIGN_OR_RETURN(const Offer offer, OfferFor(command));
  const Offers offers(&offer, 1);

  absl::StatusOr<Planned> planned = MakePlan(model, offers, options);
  if (absl::IsResourceExhausted(planned.status())) {
    const std::vector<std::string> flags =
        FindFlagsThatFit(model, offers, options);
    return absl::ResourceExhaustedError(absl::StrCat(
        planned.status().message(),
        flags.empty() ? " No context is short enough, so it would otherwise "
                        "take that much more RAM, or another card."
                      : absl::StrCat(" It would fit with ",
                                     absl::StrJoin(flags, ", or with "), ".")));
  }
  RETURN_IF_ERROR(planned.status());
  planned->notices.insert(planned->notices.begin(), notices.begin(),
                          notices.end());
  for (const std::string& notice : planned->notices) Tell(notice);
  const std::vector<Rival> rivals =
      FindRivals(model, offers, options, *planned);
  return Print(command.json ? AsJson(*planned, offer, rivals)
                            : AsText(*planned, offer, rivals));
}

}  // namespace motley

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/bench_trial.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/keep_grpc.h"
#include "cli/probes.h"
#include "coordinator/api/json.h"
#include "coordinator/planner/ceiling.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/wanted_model.h"
#include "coordinator/supervisor/card_probe.h"
#include "model/hub/store.h"
#include "topology/sources.h"

namespace motley {
namespace {

constexpr int kUsualSlots = 4;

struct Row {
  const char* test() const { return trial.generates ? "decode" : "prefill"; }
  double PerToken(double total) const {
    return total / trial.tokens / trial.clients / std::ssize(result.rates);
  }
  // What a token takes of a worker, with the waits for its stage's others.
  double MillisecondsOf(const WorkerStatus& worker) const {
    return 1e3 * worker.busy_seconds / result.seconds / result.rate();
  }
  // What is left for the links between stages and for the coordinator. Where
  // stages overlap, it hides behind them.
  double MillisecondsBetween() const {
    double left = 1e3 / result.rate();
    for (int stage = 0; const WorkerStatus& worker : result.workers) {
      if (worker.stage != stage) continue;
      left -= MillisecondsOf(worker);
      ++stage;
    }
    return std::max(left, 0.0);
  }

  Trial trial;
  TrialResult result;
  std::optional<double> ceiling;
};

std::vector<Trial> TrialsOf(const BenchModelCommand& command) {
  std::vector<Trial> trials;
  for (const int depth : command.depths) {
    trials.push_back({false, command.prompt_tokens, depth});
    for (const int clients : command.clients) {
      trials.push_back({true, command.new_tokens, depth, clients});
    }
  }
  std::erase_if(trials, [](const Trial& trial) { return trial.tokens == 0; });
  return trials;
}

absl::Status CheckRoom(const Trial& trial, const internal::Capacity& capacity) {
  if (trial.clients > capacity.slots()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The plan runs %d requests at once, not %d. Pass a larger -np, or "
        "fewer --clients.",
        capacity.slots(), trial.clients));
  }
  // Clients share the pages that hold the depth.
  const int64_t own = trial.context() - trial.depth + 2 * kPageTokens;
  if (trial.context() > capacity.sequence_tokens() ||
      trial.depth + trial.clients * own > capacity.pages() * kPageTokens) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d tokens at a depth of %d do not fit the plan's context of %d. Pass "
        "a larger -c, or a smaller -d, -p or -n.",
        trial.tokens, trial.depth, capacity.sequence_tokens()));
  }
  return absl::OkStatus();
}

StepShape ShapeOf(const Trial& trial, const internal::Capacity& capacity) {
  return {trial.clients,
          trial.generates ? trial.clients
                          : std::min(trial.tokens, capacity.step_rows()),
          trial.depth + trial.tokens / 2};
}

std::string NameOf(const LinkStatus& link) {
  return absl::StrFormat("%s of %s by %s", link.cargo,
                         absl::StrJoin(link.workers, ", "), link.transport);
}

std::string AsText(const std::vector<Row>& rows) {
  std::string text =
      "test     tokens   depth  clients   tokens/s   slowest   fastest  "
      "of limit\n";
  for (const Row& row : rows) {
    const TrialResult& result = row.result;
    absl::StrAppendFormat(
        &text, "%-7s %7d %7d %8d %10.1f %9.1f %9.1f %9s\n", row.test(),
        row.trial.tokens, row.trial.depth, row.trial.clients, result.rate(),
        result.rates.front(), result.rates.back(),
        row.ceiling
            ? absl::StrFormat("%.0f%%", 100 * result.rate() / *row.ceiling)
            : "-");
  }
  const auto line = [&](absl::string_view name, auto cell) {
    absl::StrAppendFormat(&text, "%-32s", name);
    for (const Row& row : rows) absl::StrAppendFormat(&text, " %9s", cell(row));
    text += "\n";
  };
  const auto ms = [](double value) {
    return absl::StrFormat("%.2f ms", value);
  };
  text += "\n";
  line("For each token of those tests", [](const Row& r) { return r.test(); });
  const TrialResult& any = rows.front().result;
  for (size_t i = 0; i < any.workers.size(); ++i) {
    const WorkerStatus& worker = any.workers[i];
    line(absl::StrFormat("worker %d: %s, %s", i, worker.device, worker.part),
         [&](const Row& r) {
           return ms(r.MillisecondsOf(r.result.workers[i]));
         });
  }
  line("links and coordinator",
       [&](const Row& r) { return ms(r.MillisecondsBetween()); });
  for (size_t i = 0; i < any.links.size(); ++i) {
    line(NameOf(any.links[i]), [&](const Row& r) {
      return FormatBytes(
          static_cast<int64_t>(r.PerToken(r.result.links[i].bytes)));
    });
  }
  return text;
}

Json AsJson(const Row& row) {
  const TrialResult& result = row.result;
  Json json = {{"test", row.test()},
               {"tokens", row.trial.tokens},
               {"depth", row.trial.depth},
               {"clients", row.trial.clients},
               {"tokens_per_second", result.rate()},
               {"rounds", result.rates},
               {"limit_tokens_per_second", nullptr},
               {"between_stages_ms_per_token", row.MillisecondsBetween()},
               {"workers", Json::array()},
               {"links", Json::array()}};
  if (row.ceiling) json["limit_tokens_per_second"] = *row.ceiling;
  for (const WorkerStatus& worker : result.workers) {
    json["workers"].push_back({{"device", worker.device},
                               {"stage", worker.stage},
                               {"ms_per_token", row.MillisecondsOf(worker)}});
  }
  for (const LinkStatus& link : result.links) {
    json["links"].push_back(
        {{"cargo", link.cargo},
         {"workers", link.workers},
         {"transport", link.transport},
         {"messages_per_token", row.PerToken(link.messages)},
         {"bytes_per_token", row.PerToken(link.bytes)}});
  }
  return json;
}

// Checks that the trials fit, and measures the devices while they are empty.
absl::StatusOr<std::vector<Row>> PrepareRows(const BenchModelCommand& command,
                                             const GgufFile& file,
                                             const PlanOptions& options) {
  std::vector<std::string> notices;  // The engine logs them.
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices));
  Offer offer =
      OfferOf(ThisTopology(),
              MayUseCards(options) ? ProbeCards() : internal::CardList(),
              options.threads);
  ASSIGN_OR_RETURN(const Planned planned,
                   MakePlan(model, {&offer, 1}, options));
  const internal::Capacity& capacity = planned.plan.capacity();
  std::vector<Row> rows;
  for (const Trial& trial : TrialsOf(command)) {
    RETURN_IF_ERROR(CheckRoom(trial, capacity));
    rows.push_back({trial});
  }
  const absl::Status measured = MeasureDevices(offer.cards, offer.topology);
  if (!measured.ok()) Tell(measured.message());
  for (Row& row : rows) {
    row.ceiling = CeilingOf(model, planned.plan, offer.topology,
                            ShapeOf(row.trial, capacity));
  }
  return rows;
}

}  // namespace

absl::Status Execute(const BenchModelCommand& command) {
  KeepGrpcRunning();
  PlanOptions options = command.plan;
  // Random tokens say nothing about drafts.
  if (options.drafting == PlanOptions::Drafting::kAuto) {
    options.drafting = PlanOptions::Drafting::kNone;
  }
  if (!options.asks_for_images()) options.encoder_path = "";
  const int clients = std::ranges::max(command.clients);
  if (!options.parallel && clients > kUsualSlots) options.parallel = clients;
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(const std::string path, FindModel(command.model));
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ASSIGN_OR_RETURN(std::vector<Row> rows, PrepareRows(command, file, options));

  ASSIGN_OR_RETURN(const auto engine, StartEngine(file, options));
  Json json = {{"model", path}, {"tests", Json::array()}};
  for (Row& row : rows) {
    Tell(absl::StrFormat("Test %d of %d", json["tests"].size() + 1,
                         rows.size()));
    ASSIGN_OR_RETURN(row.result, RunTrial(*engine, row.trial, command.rounds));
    json["tests"].push_back(AsJson(row));
  }
  return Print(command.json ? DumpJson(json) + "\n" : AsText(rows));
}

}  // namespace motley

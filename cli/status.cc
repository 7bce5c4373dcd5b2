#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/server_records.h"
#include "coordinator/api/json.h"
#include "topology/throttling.h"

namespace motley {
namespace {

struct Report {
  ServerRecord record;  // Without an HTTP address if --server named it.
  v1::GetStatusResponse status;
};

const char* NameOf(v1::ModelStatus::State state) {
  switch (state) {
    case v1::ModelStatus::STATE_LOADING:
      return "loading";
    case v1::ModelStatus::STATE_READY:
      return "ready";
    case v1::ModelStatus::STATE_FAILED:
      return "failed";
    default:
      return "unknown";
  }
}

// What a card does with the hosts' experts.
std::string LoansText(const v1::Worker& worker) {
  std::vector<std::string> facts;
  if (worker.cached_experts() > 0) {
    facts.push_back(
        absl::StrCat("caches ", worker.cached_experts(), " experts"));
  }
  if (worker.expert_lookups() > 0) {
    absl::StrAppendFormat(&facts.emplace_back(), "%.0f%% of %d lookups hit",
                          100.0 * static_cast<double>(worker.expert_hits()) /
                              static_cast<double>(worker.expert_lookups()),
                          worker.expert_lookups());
  }
  if (worker.streamed_bytes() > 0) {
    facts.push_back(absl::StrCat("has streamed ",
                                 FormatBytes(worker.streamed_bytes()),
                                 " of experts for prompts"));
  }
  if (facts.empty()) return "";
  return absl::StrCat(worker.device(), " ", absl::StrJoin(facts, "; "), "\n");
}

std::string LayersText(const v1::Worker& worker) {
  if (worker.part() == "images") return worker.part();
  return absl::StrCat(worker.part() == "layers" ? "" : worker.part() + " ",
                      worker.first_layer(), "-",
                      worker.first_layer() + worker.layer_count() - 1);
}

// Only for a card of the machine that this command runs on.
std::optional<Throttling> ThrottlingOf(const v1::Worker& worker) {
  if (worker.card_uuid().empty()) return std::nullopt;
  return ThrottlingNow(worker.card_uuid());
}

std::string WorkersText(const v1::ModelStatus& model) {
  if (model.workers().empty()) return "";
  constexpr char kRow[] = "%-*s %-11s %7s %7s %13s %10s %10s %10s %5s%s\n";
  const bool has_card = std::ranges::any_of(
      model.workers(), [](const auto& each) { return !each.card().empty(); });
  int width = 7;
  for (const v1::Worker& worker : model.workers()) {
    width = std::max<int>(width, worker.device().size());
  }
  std::string text =
      "\n" + absl::StrFormat(kRow, width, "device", "kernels", "pid", "threads",
                             "layers", "weights", "cache", "scratch", "busy",
                             has_card ? "  card" : "");
  for (const v1::Worker& worker : model.workers()) {
    const bool on_card = !worker.card().empty();
    absl::StrAppendFormat(
        &text, kRow, width, worker.device(), worker.kernels(),
        absl::StrCat(worker.pid()),
        on_card ? "-" : absl::StrCat(worker.threads()), LayersText(worker),
        FormatBytes(worker.weight_bytes()), FormatBytes(worker.cache_bytes()),
        FormatBytes(worker.scratch_bytes()),
        absl::StrFormat("%.0f%%", 100 * worker.busy_fraction()),
        on_card ? "  " + worker.card() : "");
  }
  for (const v1::Worker& worker : model.workers()) text += LoansText(worker);
  for (const v1::Worker& worker : model.workers()) {
    if (const std::optional<Throttling> throttling = ThrottlingOf(worker)) {
      absl::StrAppendFormat(&text, "%s is %s. %s\n", worker.device(),
                            throttling->text, throttling->remedy);
    }
  }
  return text;
}

std::string LinksText(const v1::ModelStatus& model) {
  const auto add_device = [&](std::string* out, int worker) {
    *out += worker >= 0 && worker < model.workers_size()
                ? model.workers(worker).device()
                : "?";
  };
  std::string text = model.links().empty() ? "" : "\n";
  for (const v1::Link& link : model.links()) {
    absl::StrAppendFormat(
        &text, "Link      %s: %s by %s%s%s\n",
        absl::StrJoin(link.workers(), link.cargo() == "sums" ? " + " : " -> ",
                      add_device),
        link.cargo(), link.transport(), link.problem().empty() ? "" : ". ",
        link.problem());
  }
  return text;
}

std::string DraftsText(const v1::Load& load) {
  if (load.drafts() == 0) return "";
  return absl::StrFormat("Drafts    %d of %d accepted (%.0f%%)\n",
                         load.accepted_drafts(), load.drafts(),
                         100.0 * static_cast<double>(load.accepted_drafts()) /
                             static_cast<double>(load.drafts()));
}

// What has happened to a model, and what is due.
std::string EventsText(const v1::ModelStatus& model) {
  std::string text;
  if (model.restarts() > 0) {
    absl::StrAppend(&text, "Restarts  ", model.restarts(), "\n");
  }
  for (const v1::LeftOutDevice& each : model.left_out()) {
    absl::StrAppend(&text, "Left out  ", each.device(), ": ", each.reason(),
                    "\n");
  }
  if (model.has_expires_in_seconds()) {
    const absl::Duration left =
        absl::Seconds(std::ceil(model.expires_in_seconds()));
    absl::StrAppend(&text, "Unloads   in ", absl::FormatDuration(left),
                    ", unless it is used\n");
  }
  return text;
}

std::string ModelText(const v1::ModelStatus& model) {
  const v1::Load& load = model.load();
  const std::string& why =
      model.failure().empty() ? model.waiting() : model.failure();
  return absl::StrFormat(
      "Model     %s (%s%s)\n"
      "          %s, %d layers, %.1fM parameters, %s\n"
      "File      %s\n"
      "Requests  %d of %d running, %d waiting\n"
      "Cache     %d of %d tokens in use, at most %d a request\n"
      "Tokens    %d read and %d generated since the start\n%s",
      model.name(), NameOf(model.state()), why.empty() ? "" : ": " + why,
      model.architecture(), model.layers(), model.parameters() / 1e6,
      FormatBytes(model.weight_bytes()), model.path(), load.running_requests(),
      model.slots(), load.waiting_requests(), load.cache_tokens_in_use(),
      model.cache_tokens(), model.context_tokens(), load.prompt_tokens(),
      load.generated_tokens(),
      DraftsText(load) + EventsText(model) + WorkersText(model) +
          LinksText(model));
}

std::string ReportText(const Report& report) {
  const std::string& http = report.record.http_address;
  const char* scheme =
      report.record.certificate.empty() ? "http://" : "https://";
  std::string text = absl::StrFormat(
      "Server    motley %s, %sgRPC on %s%s\n", report.status.version(),
      http.empty() ? "" : absl::StrCat(scheme, http, ", "),
      report.record.grpc_address,
      report.status.draining() ? " (stopping)" : "");
  if (report.status.models().empty()) return text + "No model is loaded.\n";
  return text +
         absl::StrJoin(report.status.models(), "\n",
                       [](std::string* out, const v1::ModelStatus& model) {
                         *out += ModelText(model);
                       });
}

// The names are those of inference.proto. Protobuf's own JSON would turn the
// 64-bit counts into strings.
Json ModelJson(const v1::ModelStatus& model) {
  const v1::Load& load = model.load();
  Json json = {{"name", model.name()},
               {"path", model.path()},
               {"state", NameOf(model.state())},
               {"failure", model.failure()},
               {"waiting", model.waiting()},
               {"architecture", model.architecture()},
               {"layers", model.layers()},
               {"parameters", model.parameters()},
               {"weight_bytes", model.weight_bytes()},
               {"slots", model.slots()},
               {"cache_tokens", model.cache_tokens()},
               {"context_tokens", model.context_tokens()},
               {"takes_images", model.takes_images()},
               {"load",
                {{"running_requests", load.running_requests()},
                 {"waiting_requests", load.waiting_requests()},
                 {"cache_tokens_in_use", load.cache_tokens_in_use()},
                 {"prompt_tokens", load.prompt_tokens()},
                 {"generated_tokens", load.generated_tokens()},
                 {"drafts", load.drafts()},
                 {"accepted_drafts", load.accepted_drafts()},
                 {"cached_tokens", load.cached_tokens()},
                 {"spilled_bytes", load.spilled_bytes()}}},
               {"workers", Json::array()}};
  for (const v1::Worker& worker : model.workers()) {
    json["workers"].push_back({{"device", worker.device()},
                               {"host", worker.host()},
                               {"kernels", worker.kernels()},
                               {"pid", worker.pid()},
                               {"threads", worker.threads()},
                               {"first_layer", worker.first_layer()},
                               {"layer_count", worker.layer_count()},
                               {"weight_bytes", worker.weight_bytes()},
                               {"cache_bytes", worker.cache_bytes()},
                               {"scratch_bytes", worker.scratch_bytes()},
                               {"steps", worker.steps()},
                               {"rows", worker.rows()},
                               {"busy_fraction", worker.busy_fraction()},
                               {"cached_experts", worker.cached_experts()},
                               {"expert_lookups", worker.expert_lookups()},
                               {"expert_hits", worker.expert_hits()},
                               {"expert_uploads", worker.expert_uploads()},
                               {"streamed_bytes", worker.streamed_bytes()},
                               {"card", worker.card()},
                               {"card_uuid", worker.card_uuid()},
                               {"part", worker.part()}});
    json["workers"].back()["throttled_by"] =
        ThrottlingOf(worker).value_or(Throttling()).cause;
  }
  json["links"] = Json::array();
  for (const v1::Link& link : model.links()) {
    json["links"].push_back(
        {{"cargo", link.cargo()},
         {"workers", std::vector(link.workers().begin(), link.workers().end())},
         {"transport", link.transport()},
         {"problem", link.problem()}});
  }
  json["expires_in_seconds"] = model.has_expires_in_seconds()
                                   ? Json(model.expires_in_seconds())
                                   : Json();
  json["restarts"] = model.restarts();
  json["left_out"] = Json::array();
  for (const v1::LeftOutDevice& each : model.left_out()) {
    Json& out = json["left_out"].emplace_back();
    out["device"] = each.device();
    out["reason"] = each.reason();
  }
  return json;
}

Json ReportJson(const Report& report) {
  const std::string& http = report.record.http_address;
  Json json = {{"grpc_address", report.record.grpc_address},
               {"http_address", http.empty() ? Json() : Json(http)},
               {"version", report.status.version()},
               {"models", Json::array()},
               {"draining", report.status.draining()}};
  for (const v1::ModelStatus& model : report.status.models()) {
    json["models"].push_back(ModelJson(model));
  }
  return json;
}

}  // namespace

absl::Status Execute(const StatusCommand& command) {
  std::vector<ServerRecord> records = {{.grpc_address = command.server}};
  if (command.server.empty()) {
    ASSIGN_OR_RETURN(records, FindLocalServers());
  }
  if (records.empty()) {
    return absl::NotFoundError(
        "You have no server running here. Start one with `motley serve MODEL`, "
        "or pass --server ADDR.");
  }

  // One server that does not answer should not hide the others.
  absl::Status failure;
  Json json;
  std::vector<std::string> texts;
  for (ServerRecord& record : records) {
    ASSIGN_OR_RETURN(const Client client,
                     command.server.empty()
                         ? Client::OfLocal(record)
                         : Client::OfAddress(command.server, command.client));
    record.grpc_address = client.address();
    absl::StatusOr<v1::GetStatusResponse> status = client.GetStatus();
    failure.Update(status.status());
    if (!status.ok()) continue;
    const Report report = {std::move(record), *std::move(status)};
    json["servers"].push_back(ReportJson(report));
    texts.push_back(ReportText(report));
  }
  if (texts.empty()) return failure;
  RETURN_IF_ERROR(
      Print(command.json ? DumpJson(json) + "\n" : absl::StrJoin(texts, "\n")));
  return failure;
}

}  // namespace motley

#include "coordinator/api/page_routes.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/api/page/files.h"
#include "coordinator/api/sensors.h"

namespace motley::page_routes {
namespace {

// The page makes text nodes of all that a model says. Should that ever slip,
// the browser still parses no string as HTML, and calls no other host.
constexpr char kPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

// "*/*" does not count: curl and Ollama's clients send that.
bool AsksForHtml(absl::string_view accept) {
  std::string tidy = absl::AsciiStrToLower(accept);
  std::erase_if(tidy, absl::ascii_isspace);
  for (const absl::string_view range : absl::StrSplit(tidy, ',')) {
    if (range.substr(0, range.find(';')) != "text/html") continue;
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(range, ";q=");
    float quality = 1;
    return !absl::SimpleAtof(parts.second, &quality) || quality > 0;
  }
  return false;
}

absl::string_view TypeOf(absl::string_view name) {
  if (absl::EndsWith(name, ".html")) return "text/html; charset=utf-8";
  if (absl::EndsWith(name, ".css")) return "text/css; charset=utf-8";
  if (absl::EndsWith(name, ".svg")) return "image/svg+xml";
  return "text/javascript; charset=utf-8";
}

absl::Status SendFile(absl::string_view name, HttpResponder& responder) {
  const auto file = PageFiles().find(name);
  if (file == PageFiles().end()) {
    return absl::NotFoundError(
        absl::StrCat("The page has no file ", name, ". Open / instead."));
  }
  responder.SetHeader("Content-Security-Policy", kPolicy);
  responder.SetHeader("X-Content-Type-Options", "nosniff");
  // After an upgrade, no file of the old page may meet one of the new.
  responder.SetHeader("Cache-Control", "no-cache");
  responder.Send(200, TypeOf(name), file->second);
  return absl::OkStatus();
}

Json DeviceJson(const WorkerStatus& worker) {
  const Sensors sensors = ReadSensors(worker);
  return {{"name", worker.device},
          {"card", worker.card},
          {"kernels", worker.kernels},
          {"threads", worker.threads},
          {"part", worker.part},
          {"stage", worker.stage},
          {"first_layer", worker.first_layer},
          {"layer_count", worker.layer_count},
          {"weight_bytes", worker.weight_bytes},
          {"cache_bytes", worker.cache_bytes},
          {"scratch_bytes", worker.scratch_bytes},
          {"memory_bytes", worker.memory_bytes},
          {"load", worker.busy_fraction},
          {"celsius", sensors.celsius},
          {"throttling", sensors.throttling.text},
          {"remedy", sensors.throttling.remedy}};
}

const char* StateName(const EngineStatus& status) {
  if (status.state == EngineState::kReady) return "ready";
  if (status.state == EngineState::kFailed) return "failed";
  if (!status.waiting.empty()) return "waiting";
  return status.restarts > 0 ? "restarting" : "loading";
}

Json ModelJson(const Service& service) {
  const EngineInfo& info = service.engine().info();
  const EngineStatus status = service.engine().status();
  const SchedulerLoad& load = status.load;
  Json json = {
      {"name", service.name()},
      {"state", StateName(status)},
      {"reason", status.failure.ok() ? status.waiting
                                     : std::string(status.failure.message())},
      {"restarts", status.restarts},
      {"layers", info.layers},
      {"slots", info.slots},
      {"cache_tokens", info.cache_tokens},
      {"cache_tokens_in_use", load.cache_tokens_in_use},
      {"running", load.running_requests},
      {"waiting", load.waiting_requests},
      {"prompt_tokens", load.prompt_tokens},
      {"generated_tokens", load.generated_tokens},
      {"devices", Json::array()},
      {"links", Json::array()},
      {"left_out", Json::array()}};
  for (const WorkerStatus& worker : status.workers) {
    json["devices"].push_back(DeviceJson(worker));
  }
  for (const LinkStatus& hop : status.hops) {
    json["links"].push_back({{"cargo", hop.cargo},
                             {"devices", hop.workers},
                             {"transport", hop.transport},
                             {"bytes", hop.bytes}});
  }
  for (const LeftOut& each : status.left_out) {
    json["left_out"].push_back(absl::StrCat(each.device, ": ", each.reason));
  }
  return json;
}

}  // namespace

absl::Status Root(const ServerCall& call) {
  call.responder.SetHeader("Vary", "Accept, Origin");
  if (AsksForHtml(call.request.Header("accept"))) {
    return SendFile("index.html", call.responder);
  }
  call.responder.Send(200, "text/plain; charset=utf-8", "Ollama is running");
  return absl::OkStatus();
}

absl::Status File(const ServerCall& call) {
  return SendFile(call.parameter, call.responder);
}

absl::Status Rig(const ServerCall& call) {
  Json models = Json::array();
  for (const LoadedModel& model : call.models.Loaded()) {
    models.push_back(ModelJson(*model.service));
  }
  call.Reply({{"models", std::move(models)}});
  return absl::OkStatus();
}

}  // namespace motley::page_routes

#include "cli/ollama_settings.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "coordinator/scheduler/token_request.h"
#include "glog/logging.h"
#include "model/hub/json.h"

namespace motley {
namespace {

// Each of these returns whether it could use the value.

template <typename T>
bool Take(const hub::Json& value, double lowest, double highest, T& setting) {
  const std::optional<double> number = value.Number();
  if (!number || *number < lowest || *number > highest) return false;
  setting = static_cast<T>(*number);
  return true;
}

// A negative count unsets it.
template <typename T>
bool TakeCount(const hub::Json& value, int64_t highest,
               std::optional<T>& setting) {
  const std::optional<int64_t> count = value.Int();
  if (!count) return false;
  setting.reset();
  if (*count >= 0) setting = static_cast<T>(std::min(*count, highest));
  return true;
}

bool TakeStops(const hub::Json& value, std::vector<std::string>& setting) {
  std::vector<std::string> stops;
  for (const hub::Json& stop : value.Elements()) {
    if (stop.String().empty() || stop.String().size() > kMaxStopBytes) {
      return false;
    }
    stops.emplace_back(stop.String());
  }
  if (!value.is_array() || stops.size() > kMaxStopStrings) return false;
  setting = std::move(stops);
  return true;
}

bool TakeContext(const hub::Json& value, PlanOptions& plan) {
  int64_t tokens = 0;
  if (!Take(value, 1, kMaxSetting, tokens)) return false;
  // Ollama's is of one request, and -c of all.
  if (!plan.context_tokens) {
    plan.context_tokens = static_cast<int>(std::clamp<int64_t>(
        tokens * plan.parallel.value_or(1), 1, kMaxContext));
  }
  return true;
}

bool TakeParameter(absl::string_view name, const hub::Json& value,
                   RequestDefaults& defaults, PlanOptions& plan) {
  SamplerSettings& s = defaults.sampler;
  if (name == "temperature") return Take(value, 0, kMaxSetting, s.temperature);
  if (name == "top_k") return Take(value, 0, INT_MAX, s.top_k);
  if (name == "top_p") return Take(value, 0, 1, s.top_p);
  if (name == "min_p") return Take(value, 0, 1, s.min_p);
  if (name == "repeat_penalty") {
    return Take(value, 1 / kMaxSetting, kMaxSetting, s.repeat_penalty);
  }
  if (name == "frequency_penalty") {
    return Take(value, -kMaxSetting, kMaxSetting, s.frequency_penalty);
  }
  if (name == "presence_penalty") {
    return Take(value, -kMaxSetting, kMaxSetting, s.presence_penalty);
  }
  if (name == "repeat_last_n") {
    std::optional<int> window;
    if (!TakeCount(value, kMaxPenaltyWindow, window)) return false;
    s.penalty_window = window.value_or(kMaxPenaltyWindow);
    return true;
  }
  if (name == "seed") return TakeCount(value, INT64_MAX, defaults.seed);
  if (name == "num_predict") {
    return TakeCount(value, INT_MAX, defaults.max_tokens);
  }
  if (name == "stop") return TakeStops(value, defaults.stops);
  return name == "num_ctx" && TakeContext(value, plan);
}

absl::Status ApplyParams(const std::string& path, RequestDefaults& defaults,
                         PlanOptions& plan) {
  ASSIGN_OR_RETURN(const hub::Json params, hub::Json::Read(path));
  std::vector<std::string> ignored;
  for (const auto& [name, value] : params.Members()) {
    if (!TakeParameter(name, value, defaults, plan)) {
      ignored.push_back(hub::Quoted(name));
    }
  }
  LOG_IF(WARNING, !ignored.empty())
      << "Ignoring these of the model's parameters, which do not apply or are "
         "out of range: "
      << absl::StrJoin(ignored, ", ") << ".";
  return absl::OkStatus();
}

absl::Status ApplyMessages(const std::string& path, RequestDefaults& defaults) {
  ASSIGN_OR_RETURN(const MappedMemory file, MappedMemory::OfFile(path));
  ASSIGN_OR_RETURN(const hub::Json list, hub::Json::Parse(file.text(), path));
  for (const hub::Json& message : list.Elements()) {
    const std::string role(message["role"].String());
    if (role.empty()) {
      return absl::DataLossError(
          path + " is damaged: a message has no role. Download it again.");
    }
    defaults.opening.push_back(
        {role, std::string(message["content"].String())});
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyOllamaSettings(const hub::OllamaModel& model,
                                 RequestDefaults& defaults, PlanOptions& plan) {
  // The parameters were chosen with Ollama's defaults for the rest in mind.
  defaults.sampler = {.top_p = 0.9F, .min_p = 0};
  if (!model.params.empty()) {
    RETURN_IF_ERROR(ApplyParams(model.params, defaults, plan));
  }
  if (!model.system.empty()) {
    ASSIGN_OR_RETURN(const MappedMemory file,
                     MappedMemory::OfFile(model.system));
    defaults.system = std::string(file.text());
  }
  if (model.messages.empty()) return absl::OkStatus();
  return ApplyMessages(model.messages, defaults);
}

}  // namespace motley

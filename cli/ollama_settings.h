// What an Ollama model brings besides its weights.

#ifndef MOTLEY_CLI_OLLAMA_SETTINGS_H_
#define MOTLEY_CLI_OLLAMA_SETTINGS_H_

#include "absl/status/status.h"
#include "coordinator/api/request.h"
#include "coordinator/planner/plan_options.h"
#include "model/hub/ollama_store.h"

namespace motley {

// Sets `defaults` to the model's parameters, system prompt and first messages,
// and gives `plan` its context unless it has one. Warns of parameters that are
// out of range or mean nothing here; fails only if a file is damaged.
absl::Status ApplyOllamaSettings(const hub::OllamaModel& model,
                                 RequestDefaults& defaults, PlanOptions& plan);

}  // namespace motley

#endif  // MOTLEY_CLI_OLLAMA_SETTINGS_H_

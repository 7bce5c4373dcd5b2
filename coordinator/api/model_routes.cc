#include "coordinator/api/model_routes.h"

#include <string>

#include "base/status.h"

namespace motley::model_routes {
namespace {

// How llama-server describes a model to Ollama's clients, which expect every
// one of these fields.
Json OllamaModelJson(const std::string& name, bool takes_images) {
  Json model = {{"name", name}, {"model", name}, {"type", "model"}};
  for (const char* key :
       {"modified_at", "size", "digest", "description", "parameters"}) {
    model[key] = "";
  }
  model["tags"] = Json::array({""});
  model["capabilities"] = Json::array({"completion"});
  if (takes_images) model["capabilities"].push_back("multimodal");
  Json& details = model["details"] = {{"format", "gguf"}};
  for (const char* key :
       {"parent_model", "family", "parameter_size", "quantization_level"}) {
    details[key] = "";
  }
  details["families"] = Json::array({""});
  return model;
}

}  // namespace

absl::Status Health(const ServerCall& call) {
  RETURN_IF_ERROR(call.models.Health());
  call.Reply({{"status", "ok"}});
  return absl::OkStatus();
}

absl::Status List(const ServerCall& call) {
  Json reply = {{"object", "list"}};
  for (const LoadedModel& model : call.models.Loaded()) {
    const Service& service = *model.service;
    const EngineInfo& info = service.engine().info();
    const Json meta = {
        {"n_vocab", info.vocabulary},          {"n_ctx", info.request_context},
        {"n_ctx_train", info.trained_context}, {"n_embd", info.width},
        {"n_params", info.parameters},         {"size", info.weight_bytes}};
    reply["data"].push_back(
        {{"id", service.name()},
         {"object", "model"},
         {"created", absl::ToUnixSeconds(service.start_time())},
         {"owned_by", "motley"},
         {"meta", meta}});
    reply["models"].push_back(
        OllamaModelJson(service.name(), info.images.ok()));
  }
  call.Reply(reply);
  return absl::OkStatus();
}

}  // namespace motley::model_routes

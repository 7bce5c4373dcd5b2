#include "coordinator/api/model_routes.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/model_card.h"

namespace motley::model_routes {
namespace {

// That of the Ollama whose API this is. Clients refuse much older ones.
constexpr char kOllamaVersion[] = "0.24.0";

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

// Null unless it is among `loaded`.
const Service* ServiceOf(const CatalogEntry& entry,
                         const std::vector<LoadedModel>& loaded) {
  for (const LoadedModel& model : loaded) {
    if (model.entry.digest == entry.digest) return model.service.get();
  }
  return nullptr;
}

// `service` may be null.
Json OpenAiModelJson(const CatalogEntry& entry, const Service* service) {
  Json json = {{"id", entry.name},
               {"object", "model"},
               {"created", absl::ToUnixSeconds(entry.modified)},
               {"owned_by", "motley"}};
  if (service == nullptr) return json;
  const EngineInfo& info = service->engine().info();
  json["meta"] = {
      {"n_vocab", info.vocabulary},          {"n_ctx", info.request_context},
      {"n_ctx_train", info.trained_context}, {"n_embd", info.width},
      {"n_params", info.parameters},         {"size", info.weight_bytes}};
  return json;
}

// No lease outlasts this, so a slow client keeps no model loaded.
Json ListJson(Models& models) {
  const std::vector<CatalogEntry> offered = models.Offered();
  const std::vector<LoadedModel> loaded = models.Loaded();
  Json list = {
      {"object", "list"}, {"data", Json::array()}, {"models", Json::array()}};
  for (const CatalogEntry& entry : offered) {
    const Service* service = ServiceOf(entry, loaded);
    const bool sees =
        service != nullptr && service->engine().info().images.ok();
    list["data"].push_back(OpenAiModelJson(entry, service));
    list["models"].push_back(OllamaModelJson(entry.name, sees));
  }
  return list;
}

absl::Status CheckServesStores(const ServerCall& call) {
  if (call.models.serves_stores()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "This server has one model, and does not manage the store. Start it as "
      "`motley serve`, without a model.");
}

// For work on the store that ends when the client or the server goes.
Reporter QuietReporter(const ServerCall& call) {
  return {.wanted = [&call] {
    return !call.responder.Abandoned() && !call.models.stopping();
  }};
}

// Tells of a pull as Ollama does. The stream begins only when there is
// something to say, so that a quick failure still has its HTTP status.
class PullStream {
 public:
  explicit PullStream(HttpResponder& responder) : responder_(responder) {}

  bool begun() const { return begun_; }

  void Send(const Json& line) {
    if (!begun_) Repeat();
    last_line_ = DumpJson(line) + "\n";
    Repeat();
  }

  void Report(const Progress& progress) {
    const bool is_last = progress.done_bytes == progress.total_bytes;
    if (begun_ && !is_last && absl::Now() < last_time_ + kInterval) return;
    Json line = {{"status", absl::StrCat(progress.action, " ", progress.file)},
                 {"total", progress.total_bytes},
                 {"completed", progress.done_bytes}};
    if (progress.digest.size() == 64) {
      line["status"] = absl::StrCat("pulling ", progress.digest.substr(0, 12));
      line["digest"] = absl::StrCat("sha256:", progress.digest);
    }
    Send(line);
  }

  void KeepAlive() {
    if (absl::Now() >= last_time_ + kKeepAliveInterval) Repeat();
  }

 private:
  static constexpr absl::Duration kInterval = absl::Milliseconds(100);

  void Repeat() {
    if (!begun_) responder_.BeginStream("application/x-ndjson");
    begun_ = true;
    responder_.Stream(last_line_);
    last_time_ = absl::Now();
  }

  HttpResponder& responder_;
  bool begun_ = false;
  std::string last_line_ = "{\"status\":\"pulling manifest\"}\n";
  absl::Time last_time_ = absl::Now();
};

}  // namespace

absl::Status Health(const ServerCall& call) {
  RETURN_IF_ERROR(call.models.Health());
  call.Reply({{"status", "ok"}});
  return absl::OkStatus();
}

absl::Status List(const ServerCall& call) {
  call.Reply(ListJson(call.models));
  return absl::OkStatus();
}

absl::Status Retrieve(const ServerCall& call) {
  if (call.parameter.empty()) return List(call);
  ASSIGN_OR_RETURN(const CatalogEntry entry,
                   call.models.Find({.name = call.parameter}));
  const Json reply =
      OpenAiModelJson(entry, ServiceOf(entry, call.models.Loaded()));
  call.Reply(reply);
  return absl::OkStatus();
}

absl::Status Version(const ServerCall& call) {
  call.Reply({{"version", kOllamaVersion}, {"motley_version", MOTLEY_VERSION}});
  return absl::OkStatus();
}

absl::Status Tags(const ServerCall& call) {
  Json reply = {{"models", Json::array()}};
  for (const CatalogEntry& entry : call.models.Offered()) {
    reply["models"].push_back(BriefModelCard(entry));
  }
  call.Reply(reply);
  return absl::OkStatus();
}

absl::Status Running(const ServerCall& call) {
  // For "never", Ollama too gives a date that is some centuries away.
  const absl::Time never = absl::Now() + absl::Hours(24 * 365 * 290);
  Json reply = {{"models", Json::array()}};
  for (const LoadedModel& model : call.models.Loaded()) {
    const EngineInfo& info = model.service->engine().info();
    const std::vector<int64_t>& cards = info.memory.card_bytes;
    const int64_t card_bytes = std::reduce(cards.begin(), cards.end());
    Json json = BriefModelCard(model.entry);
    json["size"] = info.memory.ram_bytes + card_bytes;
    json["size_vram"] = card_bytes;
    json["context_length"] = info.request_context;
    json["expires_at"] = TimeStamp(std::min(model.expires, never));
    reply["models"].push_back(json);
  }
  call.Reply(reply);
  return absl::OkStatus();
}

absl::Status Show(const ServerCall& call) {
  ASSIGN_OR_RETURN(const ModelWish wish, call.Wish());
  ASSIGN_OR_RETURN(const CatalogEntry entry, call.models.Find(wish));
  ASSIGN_OR_RETURN(
      const Json card,
      FullModelCard(entry, ServiceOf(entry, call.models.Loaded())));
  call.Reply(card);
  return absl::OkStatus();
}

absl::Status Pull(const ServerCall& call) {
  ASSIGN_OR_RETURN(const ModelWish wish, call.Wish());
  bool streams = true;
  RETURN_IF_ERROR(ReadField(call.body, "stream", streams));
  PullStream stream(call.responder);
  const Reporter quiet = QuietReporter(call);
  const Reporter telling = {
      .progress = [&](const Progress& progress) { stream.Report(progress); },
      .notice =
          [&](absl::string_view text) {
            stream.Send({{"status", std::string(text)}});
          },
      .wanted =
          [&] {
            stream.KeepAlive();
            return quiet.wanted();
          }};
  absl::Status status;
  if (call.models.serves_stores()) {
    status = PullIntoCatalog(wish.name, streams ? telling : quiet);
  } else if (!call.models.Find(wish).ok()) {
    // Some apps pull their model each time that they start.
    return CheckServesStores(call);
  }
  if (!status.ok() && !stream.begun()) return status;
  const Json last = status.ok() ? Json{{"status", "success"}}
                                : ErrorJson(status, Protocol::kOllama);
  if (streams) {
    stream.Send(last);
  } else {
    call.Reply(last);
  }
  return absl::OkStatus();
}

absl::Status Copy(const ServerCall& call) {
  RETURN_IF_ERROR(CheckServesStores(call));
  std::string source;
  std::string destination;
  RETURN_IF_ERROR(ReadField(call.body, "source", source));
  RETURN_IF_ERROR(ReadField(call.body, "destination", destination));
  if (source.empty() || destination.empty()) {
    return absl::InvalidArgumentError(
        "`source` and `destination` must each name a model.");
  }
  RETURN_IF_ERROR(CopyInCatalog(source, destination, QuietReporter(call)));
  call.Reply({{"status", "success"}});
  return absl::OkStatus();
}

absl::Status Delete(const ServerCall& call) {
  RETURN_IF_ERROR(CheckServesStores(call));
  ASSIGN_OR_RETURN(const ModelWish wish, call.Wish());
  // Its space is free only once it is unloaded. Open requests finish first.
  if (const auto entry = call.models.Find(wish);
      entry.ok() && entry->in_own_store) {
    call.models.Unload(wish).IgnoreError();
  }
  RETURN_IF_ERROR(DeleteFromCatalog(wish.name, QuietReporter(call)));
  call.Reply({{"status", "success"}});
  return absl::OkStatus();
}

absl::Status Create(const ServerCall& /*call*/) {
  return absl::UnimplementedError(
      "motley does not create models. Create it with Ollama, whose store "
      "motley reads, or give a model another name with /api/copy.");
}

absl::Status Push(const ServerCall& /*call*/) {
  return absl::UnimplementedError(
      "motley does not upload models. Push it with Ollama.");
}

absl::Status Rerank(const ServerCall& /*call*/) {
  return absl::UnimplementedError(
      "motley does not rerank. Rank by the vectors of /v1/embeddings, or send "
      "this request to llama-server.");
}

}  // namespace motley::model_routes

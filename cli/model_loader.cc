#include "cli/model_loader.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "cli/ollama_settings.h"
#include "coordinator/chat/usual_formats.h"
#include "coordinator/engine/spread_engine.h"
#include "coordinator/planner/planner.h"
#include "glog/logging.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"

namespace motley {
namespace {

// Ollama's default. A request's `num_ctx` does not make a context shorter.
constexpr int kLeastContext = 4096;

// Takes the value that the file recommends, if it has one from 0 to `highest`.
template <typename T>
void ReadRecommended(const Metadata& metadata, absl::string_view name,
                     int highest, T& setting) {
  const std::string key = absl::StrCat("general.sampling.", name);
  if (!metadata.Has(key)) return;
  const double value = metadata.Float(key).value_or(-1);
  if (value >= 0 && value <= highest) {
    setting = static_cast<T>(value);
  } else {
    LOG(WARNING) << "Ignoring the model's " << key
                 << ": it is not a number from 0 to " << highest << ".";
  }
}

SamplerSettings RecommendedBy(const Metadata& metadata) {
  SamplerSettings sampler;
  ReadRecommended(metadata, "temp", 100, sampler.temperature);
  ReadRecommended(metadata, "top_k", std::numeric_limits<int>::max(),
                  sampler.top_k);
  ReadRecommended(metadata, "top_p", 1, sampler.top_p);
  ReadRecommended(metadata, "min_p", 1, sampler.min_p);
  return sampler;
}

// Such as "qwen3.context_length" for "context_length".
std::string ArchitectureKey(const Metadata& metadata, absl::string_view name) {
  const absl::string_view architecture =
      metadata.String("general.architecture").value_or("");
  return absl::StrCat(architecture, ".", name);
}

// None for a reranker.
std::optional<Pooling> PoolingOf(const Metadata& metadata) {
  const int64_t type =
      metadata.Int(ArchitectureKey(metadata, "pooling_type")).value_or(0);
  if (type == 4) return std::nullopt;
  if (type == 1) return Pooling::kMean;
  return type == 2 ? Pooling::kCls : Pooling::kLast;
}

void ApplyFlags(const RequestFlags& flags, RequestDefaults& defaults) {
  SamplerSettings& sampler = defaults.sampler;
  const auto take = [](const auto& flag, auto& setting) {
    setting = flag.value_or(setting);
  };
  take(flags.temperature, sampler.temperature);
  take(flags.top_k, sampler.top_k);
  take(flags.top_p, sampler.top_p);
  take(flags.min_p, sampler.min_p);
  take(flags.penalty_window, sampler.penalty_window);
  take(flags.repeat_penalty, sampler.repeat_penalty);
  take(flags.frequency_penalty, sampler.frequency_penalty);
  take(flags.presence_penalty, sampler.presence_penalty);
  if (flags.seed) defaults.seed = flags.seed;
  if (flags.max_tokens) defaults.max_tokens = flags.max_tokens;
  defaults.thinking = flags.thinking;
  defaults.reasoning_budget = flags.reasoning_budget;
  defaults.thoughts_in_text = flags.thoughts_in_text;
  defaults.template_variables = flags.template_variables;
}

// -c comes first. Otherwise a request's part is the model's `num_ctx` or else
// the server's, unless the request wishes for more.
void SetContext(const ServeCommand& options, const Metadata& metadata,
                std::optional<int> wished, PlanOptions& plan) {
  if (options.plan.context_tokens) return;
  const int parts = plan.parallel.value_or(1);
  std::optional<int64_t> each = options.request_context;
  if (plan.context_tokens) {
    if (!wished) return;
    each = *plan.context_tokens / parts;
  }
  if (wished) each = std::max<int64_t>(*wished, each.value_or(kLeastContext));
  if (!each) return;
  // A stretched context can be longer than the trained one.
  if (!plan.rotary.factor) {
    const std::string key = ArchitectureKey(metadata, "context_length");
    each = std::clamp<int64_t>(metadata.Int(key).value_or(*each), 1, *each);
  }
  plan.context_tokens = std::min<int64_t>(*each * parts, kMaxContext);
}

// What --chat-template or --chat-template-file gives. Empty without them.
absl::StatusOr<std::string> TemplateOf(const ServeCommand& options) {
  const auto is_jinja = [](absl::string_view text) {
    return absl::StrContains(text, "{{") || absl::StrContains(text, "{%");
  };
  if (const std::string& path = options.chat_template_file; !path.empty()) {
    const absl::StatusOr<MappedMemory> file = MappedMemory::OfFile(path);
    RETURN_IF_ERROR(WithContext(file.status(), "--chat-template-file"));
    const absl::string_view text =
        absl::StripPrefix(file->text(), "\xEF\xBB\xBF");
    if (is_jinja(text)) return std::string(text);
    return absl::InvalidArgumentError(absl::StrCat(
        "--chat-template-file: ", path, " is not a Jinja template."));
  }
  const std::string& text = options.chat_template;
  if (text.empty() || is_jinja(text)) return text;
  if (std::string named = NamedChatFormat(text); !named.empty()) return named;
  return absl::InvalidArgumentError(absl::StrCat(
      "--chat-template takes a Jinja template, chatml, llama2 or llama3, but "
      "got \"",
      text, "\". Leave it out to use the model's own."));
}

absl::Status CheckTemplate(const std::string& source) {
  const absl::Status status = ChatTemplate::FromSource(source, "", "").status();
  if (status.ok()) return absl::OkStatus();
  // The last sentence is a remedy that is meant for a model's own template.
  const absl::string_view why = status.message();
  return absl::InvalidArgumentError(absl::StrCat(
      why.substr(0, why.rfind(". ")),
      ". Mend what --chat-template or --chat-template-file gives."));
}

absl::Status CheckVariables(const std::string& text) {
  if (text.empty() ||
      hub::Json::Parse(text, "").value_or(hub::Json()).is_object()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "--chat-template-kwargs is ", text,
      R"(. Pass a JSON object, in quotes: '{"enable_thinking": false}'.)"));
}

absl::Status LoadText(const GgufFile& file, const std::string& chat_template,
                      Service::Parts& parts) {
  const std::string& path = file.path();
  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer =
      Tokenizer::Load(file.metadata());
  RETURN_IF_ERROR(WithContext(tokenizer.status(), path));
  parts.tokenizer = *std::move(tokenizer);
  // Otherwise the model could emit a token that has no text.
  if (parts.tokenizer->size() < parts.engine->info().vocabulary) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": The weights are for ", parts.engine->info().vocabulary,
        " tokens, but the vocabulary has ", parts.tokenizer->size(),
        ". The file is damaged; download or convert it again."));
  }

  const auto spell = [&](std::optional<int32_t> token) {
    return token ? parts.tokenizer->Piece(*token) : absl::string_view();
  };
  parts.chat_template =
      chat_template.empty()
          ? ChatTemplate::Load(file.metadata(), *parts.tokenizer)
          : ChatTemplate::FromSource(chat_template,
                                     spell(parts.tokenizer->bos()),
                                     spell(parts.tokenizer->eos()));
  LOG_IF(WARNING, !parts.chat_template.ok())
      << path << ": Chat requests will fail, and only plain prompts work: "
      << parts.chat_template.status().message();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelLoader> ModelLoader::For(ServeCommand options) {
  ASSIGN_OR_RETURN(std::string chat_template, TemplateOf(options));
  if (!chat_template.empty()) RETURN_IF_ERROR(CheckTemplate(chat_template));
  RETURN_IF_ERROR(CheckVariables(options.request.template_variables));
  RETURN_IF_ERROR(CheckOptions(options.plan));
  if (options.model.empty() && !options.plan.trace_path.empty()) {
    return absl::InvalidArgumentError(
        "--trace is for one model, since each would write the same file. Name "
        "it, as in `motley serve model.gguf`.");
  }
  return ModelLoader(std::move(options), std::move(chat_template));
}

absl::StatusOr<std::unique_ptr<Service>> ModelLoader::Load(
    const CatalogEntry& model, std::optional<int> context_tokens,
    std::vector<MemoryUse> neighbours) const {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(model.path));
  std::error_code ignored;
  Service::Parts parts = {
      .name = model.name,
      .path = std::filesystem::absolute(model.path, ignored).string(),
      .defaults = {.sampler = RecommendedBy(file.metadata())}};
  PlanOptions plan = options_.plan;
  plan.neighbours = std::move(neighbours);
  if (model.ollama) {
    RETURN_IF_ERROR(ApplyOllamaSettings(*model.ollama, parts.defaults, plan));
    plan.stored_encoder = model.ollama->projector;
  }
  SetContext(options_, file.metadata(), context_tokens, plan);
  ApplyFlags(options_.request, parts.defaults);
  parts.defaults.pooling =
      options_.pooling ? options_.pooling : PoolingOf(file.metadata());
  parts.defaults.infill_tokens = plan.batch_tokens;
  // First, so that the workers load while the vocabulary does.
  ASSIGN_OR_RETURN(parts.engine,
                   options_.hosts
                       ? StartSpreadEngine(file, plan, *options_.hosts)
                       : StartEngine(file, plan));
  RETURN_IF_ERROR(LoadText(file, chat_template_, parts));
  return std::make_unique<Service>(std::move(parts));
}

}  // namespace motley

#include "model/hub/pull.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "model/architectures/encoder_search.h"
#include "model/architectures/model_spec.h"
#include "model/gguf/gguf_file.h"
#include "model/gguf/parser.h"
#include "model/hub/checkpoint_config.h"
#include "model/hub/convert.h"
#include "model/hub/names.h"
#include "model/hub/ollama_pull.h"
#include "model/hub/repository.h"
#include "model/hub/safetensors.h"
#include "model/hub/shelf.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultModels[] = {
    "Qwen/Qwen3.5-0.8B", "Qwen/Qwen3-0.6B",
    "HuggingFaceTB/SmolLM2-135M-Instruct"};

// What conversion reads besides config.json and the weights.
constexpr const char* kCheckpointFiles[] = {
    "chat_template.jinja",    "chat_template.json",
    "generation_config.json", "preprocessor_config.json",
    "processor_config.json",  "special_tokens_map.json",
    "tokenizer.json",         "tokenizer.model",
    "tokenizer_config.json",  kShardIndex};

// A file's name does not tell which types it mixes, but its header does.
absl::Status CheckTypes(absl::string_view start) {
  const absl::Status status = ParseGguf(start).status();
  return absl::IsUnimplemented(status) ? status : absl::OkStatus();
}

// Failing to tidy up costs only space.
void Remove(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

// Blames the model for a failure to convert or to read it, unless this machine
// ran out of room. Unimplemented then means that trying again is no use.
absl::Status BlameModel(const absl::Status& status) {
  if (status.ok() || absl::IsResourceExhausted(status) ||
      absl::IsCancelled(status)) {
    return status;
  }
  return absl::UnimplementedError(status.message());
}

void NoteMissingExtras(const absl::Status& status, const Reporter& reporter) {
  if (status.ok()) return;
  reporter.notice(absl::StrCat(
      "The model works, but may lack its image encoder or MTP block until it "
      "is pulled again: ",
      status.message()));
}

// False if the file does not tell.
bool TakesOnlyText(const std::string& path) {
  const absl::StatusOr<GgufFile> file = GgufFile::Open(path);
  return file.ok() &&
         !TakesImages(
             file->metadata().String("general.architecture").value_or(""));
}

// Fills a locked shelf from its repository.
class Puller {
 public:
  Puller(ModelName name, Repository& repository, const Shelf& shelf,
         const Reporter& reporter)
      : name_(std::move(name)),
        repository_(repository),
        shelf_(shelf),
        reporter_(reporter),
        choices_(GgufChoices(repository.Paths())) {
    for (const std::string& path : repository.Paths()) {
      if (path == BaseName(path)) top_level_.push_back(path);
    }
  }

  absl::StatusOr<std::string> Pull() {
    return name_.quant.empty() ? PullBest() : PullNamed();
  }

  // For a quant that is on the shelf, and stays there whatever happens.
  absl::Status AddExtras() {
    const std::string& quant = name_.quant;
    const auto choice = std::ranges::find(choices_, quant, &GgufChoice::quant);
    if (choice != choices_.end()) return PullEncoder(*choice);
    if (absl::c_linear_search(ConvertibleQuants(), quant)) {
      ASSIGN_OR_RETURN(const std::string folder, shelf_.CheckpointFolder());
      ASSIGN_OR_RETURN(const CheckpointConfig config, DownloadConfig(folder));
      if (config.has_encoder || config.has_drafter) {
        reporter_.notice(
            "Converting the model again, for its image encoder or MTP block.");
        return PullAndConvert(quant).status();
      }
      Remove(folder);
    }
    return shelf_.SetEncoders(quant, {}, reporter_);
  }

 private:
  absl::StatusOr<std::string> PullNamed() {
    for (const GgufChoice& choice : choices_) {
      if (choice.quant != name_.quant) continue;
      return PullGguf(choice, WarnOfUnknownTypes(reporter_));
    }
    if (absl::c_linear_search(ConvertibleQuants(), name_.quant)) {
      return PullAndConvert(name_.quant);
    }
    return absl::NotFoundError(absl::StrFormat(
        "%s has no %s. %s", name_.repository, name_.quant, WhatExists()));
  }

  absl::StatusOr<std::string> PullBest() {
    for (const GgufChoice& choice : choices_) {
      // One that is on the shelf already has been found not to run.
      if (!MayRun(choice.quant) || shelf_.Find(choice.quant).ok()) continue;
      absl::StatusOr<std::string> path = PullGguf(choice, CheckTypes);
      if (!absl::IsUnimplemented(path.status())) return path;
      reporter_.notice("Passing over " + choice.quant +
                       ", whose header shows that motley cannot run it.");
      ASSIGN_OR_RETURN(const std::string folder,
                       shelf_.ModelFolder(choice.quant));
      Remove(folder);
    }
    if (!ConvertibleQuants().empty()) return PullAndConvert("Q8_0");
    return absl::NotFoundError(
        absl::StrFormat("%s has no model that motley can run. %s",
                        name_.repository, WhatExists()));
  }

  absl::StatusOr<std::string> PullGguf(const GgufChoice& choice,
                                       const Repository::Inspector& inspect) {
    ASSIGN_OR_RETURN(const std::string folder,
                     shelf_.ModelFolder(choice.quant));
    RETURN_IF_ERROR(repository_.Download(choice.paths, folder, inspect));
    std::vector<StoredFile> files;
    files.reserve(choice.paths.size());
    for (const std::string& path : choice.paths) {
      files.push_back({std::string(BaseName(path)), repository_.Sha256(path)});
    }
    RETURN_IF_ERROR(shelf_.Publish(choice.quant, std::move(files), reporter_));
    NoteMissingExtras(PullEncoder(choice), reporter_);
    return shelf_.Find(choice.quant);
  }

  absl::Status PullEncoder(const GgufChoice& choice) {
    const std::string path =
        EncoderChoice(repository_.Paths(), choice.paths[0]);
    ASSIGN_OR_RETURN(const std::string model, shelf_.Find(choice.quant));
    if (path.empty() || TakesOnlyText(model))
      return shelf_.SetEncoders(choice.quant, {}, reporter_);
    ASSIGN_OR_RETURN(const std::string folder,
                     shelf_.ModelFolder(choice.quant));
    RETURN_IF_ERROR(repository_.Download({path}, folder));
    return shelf_.SetEncoders(
        choice.quant, {{std::string(BaseName(path)), repository_.Sha256(path)}},
        reporter_);
  }

  // After a failure the checkpoint stays, for the next try. So does a model on
  // the shelf, since the new one is made beside the checkpoint.
  absl::StatusOr<std::string> PullAndConvert(const std::string& quant) {
    ASSIGN_OR_RETURN(const std::string checkpoint, shelf_.CheckpointFolder());
    RETURN_IF_ERROR(DownloadCheckpoint(checkpoint));
    const std::string model(BaseName(name_.repository));
    const absl::StatusOr<ConvertedModel> converted = ConvertModel(
        {.directory = checkpoint,
         .output = absl::StrCat(checkpoint, "/", model, "-", quant, ".gguf"),
         .type = quant,
         .name = model,
         .reporter = reporter_});
    RETURN_IF_ERROR(BlameModel(converted.status()));

    const absl::StatusOr<std::string> old = shelf_.Find(quant);
    std::vector<StoredFile> encoders;
    if (!converted->encoder.empty()) {
      ASSIGN_OR_RETURN(encoders.emplace_back(),
                       Shelve(converted->encoder, quant));
    }
    ASSIGN_OR_RETURN(const StoredFile file, Shelve(converted->path, quant));
    RETURN_IF_ERROR(shelf_.Publish(quant, {file}, reporter_));
    RETURN_IF_ERROR(shelf_.SetEncoders(quant, std::move(encoders), reporter_));
    // The repository's name may have been typed in another case then.
    if (old.ok() && BaseName(*old) != file.name) Remove(*old);
    Remove(checkpoint);
    return shelf_.Find(quant);
  }

  absl::StatusOr<StoredFile> Shelve(const std::string& path,
                                    const std::string& quant) const {
    ASSIGN_OR_RETURN(const std::string folder, shelf_.ModelFolder(quant));
    const std::string name(BaseName(path));
    const std::string target = absl::StrCat(folder, "/", name);
    std::error_code error;
    fs::rename(path, target, error);
    if (error) return SystemError(target, error.value());
    return StoredFile{name};
  }

  absl::StatusOr<CheckpointConfig> DownloadConfig(const std::string& folder) {
    RETURN_IF_ERROR(repository_.Download({"config.json"}, folder));
    absl::StatusOr<CheckpointConfig> config = ReadConfig(folder);
    RETURN_IF_ERROR(InRepository(config.status(), folder));
    return config;
  }

  // Small files first, since they can rule the large ones out.
  absl::Status DownloadCheckpoint(const std::string& folder) {
    RemoveStaleFiles(folder);
    RETURN_IF_ERROR(DownloadConfig(folder).status());
    std::vector<std::string> files;
    for (const char* name : kCheckpointFiles) {
      if (absl::c_linear_search(top_level_, name)) files.emplace_back(name);
    }
    RETURN_IF_ERROR(repository_.Download(files, folder));
    RETURN_IF_ERROR(InRepository(CheckConvertible(folder), folder));
    const auto weights = WeightFiles(folder, top_level_);
    RETURN_IF_ERROR(InRepository(weights.status(), folder));
    return repository_.Download(*weights, folder);
  }

  // Blames the repository's files rather than their copies in `folder`.
  absl::Status InRepository(const absl::Status& status,
                            const std::string& folder) const {
    return BlameModel(
        {status.code(),
         absl::StrReplaceAll(status.message(), {{folder, name_.repository}})});
  }

  // The repository may have dropped a file since an earlier try.
  void RemoveStaleFiles(const std::string& folder) const {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      const fs::path& path = entry->path();
      const std::string name =
          path.extension() == ".partial" ? path.stem() : path.filename();
      if (!absl::c_linear_search(top_level_, name)) Remove(path);
    }
  }

  // Empty unless the repository holds a checkpoint.
  std::vector<std::string> ConvertibleQuants() const {
    if (!absl::c_linear_search(top_level_, "config.json") ||
        absl::c_none_of(top_level_, [](const std::string& name) {
          return name.ends_with(".safetensors");
        })) {
      return {};
    }
    std::vector<std::string> quants = ConversionTypes();
    for (std::string& quant : quants) absl::AsciiStrToUpper(&quant);
    return quants;
  }

  std::string WhatExists() const {
    std::vector<std::string> quants;
    quants.reserve(choices_.size());
    for (const GgufChoice& choice : choices_) quants.push_back(choice.quant);
    for (const std::string& quant : ConvertibleQuants()) {
      if (!absl::c_linear_search(quants, quant)) quants.push_back(quant);
    }
    if (quants.empty()) {
      return "Choose a repository with a whole GGUF model, or with config.json "
             "and safetensors.";
    }
    return absl::StrCat("It offers ", absl::StrJoin(quants, ", "), ".");
  }

  const ModelName name_;
  Repository& repository_;
  const Shelf& shelf_;
  const Reporter& reporter_;
  const std::vector<GgufChoice> choices_;
  std::vector<std::string> top_level_;  // The files that are in no folder.
};

absl::StatusOr<std::string> FindPulled(absl::string_view model) {
  ASSIGN_OR_RETURN(const ModelName name, ParseModelName(model));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::For(name));
  return shelf.Find(name.quant);
}

absl::Status AddExtras(const ModelName& name, const Reporter& reporter) {
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::For(name));
  if (!shelf.MayLackExtras(name.quant)) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto repository,
                   Repository::Open(name.repository, reporter));
  ASSIGN_OR_RETURN(const FileDescriptor lock, shelf.Lock(reporter));
  // Another pull may have just done it.
  if (!shelf.MayLackExtras(name.quant)) return absl::OkStatus();
  return Puller(name, repository, shelf, reporter).AddExtras();
}

// Of the stored quants that `name` covers, those that are damaged. It mends the
// encoders of the others if it can.
absl::StatusOr<std::vector<std::string>> CheckQuants(const ModelName& name,
                                                     const Shelf& shelf,
                                                     const Reporter& reporter) {
  std::vector<std::string> damaged;
  for (const std::string& quant : shelf.Quants()) {
    if (!name.quant.empty() && quant != name.quant) continue;
    ASSIGN_OR_RETURN(const auto paths, shelf.DamagedFiles(quant, reporter));
    for (const std::string& path : paths) {
      reporter.notice(path + " is damaged. Fetching it again.");
    }
    ASSIGN_OR_RETURN(const bool lost_encoder,
                     shelf.DropDamagedEncoder(quant, reporter));
    if (!paths.empty()) {
      damaged.push_back(quant);
    } else if (lost_encoder) {
      NoteMissingExtras(AddExtras({name.repository, quant}, reporter),
                        reporter);
    }
  }
  return damaged;
}

// Like FindPulled(), but first tries to fetch what the model may lack.
absl::StatusOr<std::string> CompletePulled(absl::string_view model,
                                           const Reporter& reporter) {
  ASSIGN_OR_RETURN(const fs::path path, FindPulled(model));
  ASSIGN_OR_RETURN(ModelName name, ParseModelName(model));
  name.quant = path.parent_path().filename();
  NoteMissingExtras(AddExtras(name, reporter), reporter);
  return FindPulled(model);
}

absl::Status CheckLoads(const std::string& path) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  RETURN_IF_ERROR(ReadModelSpec(file).status());
  return Tokenizer::Load(file.metadata()).status();
}

// Why a pull failed, if the fault lies with the model and another may do
// better. Otherwise empty.
absl::string_view RefusalOf(const absl::Status& status) {
  if (absl::IsPermissionDenied(status)) return "access was refused";
  if (absl::IsNotFound(status)) return "it was not found";
  if (absl::IsUnimplemented(status)) return "motley cannot run it";
  return "";
}

// Pulls one of the default models, and keeps nothing of it if it is no use.
absl::StatusOr<std::string> PullCandidate(const char* model,
                                          const Reporter& reporter) {
  ASSIGN_OR_RETURN(const ModelName name, ParseModelName(model));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::For(name));
  absl::StatusOr<std::string> path = PullModel({model, reporter});
  if (path.ok()) {
    absl::Status status = BlameModel(CheckLoads(*path));
    if (status.ok()) return path;
    if (absl::IsUnimplemented(status)) Remove(fs::path(*path).parent_path());
    return status;
  }
  if (!RefusalOf(path.status()).empty()) {
    shelf.DropCheckpoint(reporter).IgnoreError();
  }
  return path;
}

}  // namespace
}  // namespace hub

absl::StatusOr<std::string> PullModel(const PullOptions& options) {
  const Reporter& reporter = options.reporter;
  if (options.model.empty()) {
    for (const char* model : hub::kDefaultModels) {
      absl::StatusOr<std::string> path = hub::CompletePulled(model, reporter);
      if (path.ok()) return path;
    }
    return PullDefaultModel(reporter);
  }
  if (const auto ollama = hub::ParseOllamaName(options.model);
      ollama && hub::IsOnlyOllamaName(options.model)) {
    return hub::PullFromOllama(*ollama, reporter);
  }
  ASSIGN_OR_RETURN(const auto name, hub::ParseModelName(options.model));
  ASSIGN_OR_RETURN(const auto shelf, hub::Shelf::For(name));
  ASSIGN_OR_RETURN(const auto damaged, hub::CheckQuants(name, shelf, reporter));
  if (damaged.empty()) {
    absl::StatusOr<std::string> path =
        hub::CompletePulled(options.model, reporter);
    if (!absl::IsNotFound(path.status())) return path;
  }

  ASSIGN_OR_RETURN(auto repository,
                   hub::Repository::Open(name.repository, reporter));
  ASSIGN_OR_RETURN(const FileDescriptor lock, shelf.Lock(reporter));
  // Another pull may have just done any of this, so each step looks again.
  const auto find_or_pull = [&](const std::string& quant) {
    absl::StatusOr<std::string> path = shelf.Find(quant);
    if (!absl::IsNotFound(path.status())) return path;
    return hub::Puller({name.repository, quant}, repository, shelf, reporter)
        .Pull();
  };
  for (const std::string& quant : damaged) {
    RETURN_IF_ERROR(shelf.WithdrawIfDamaged(quant, reporter));
    RETURN_IF_ERROR(find_or_pull(quant).status());
  }
  return find_or_pull(name.quant);
}

absl::StatusOr<std::string> PullDefaultModel(const Reporter& reporter) {
  absl::StatusOr<std::string> path;
  for (const char* model : hub::kDefaultModels) {
    path = hub::FindPulled(model);
    if (path.ok()) return path;
  }
  const char* refused = nullptr;
  for (const char* model : hub::kDefaultModels) {
    if (refused != nullptr) {
      if (absl::IsUnimplemented(path.status())) {
        reporter.notice(path.status().message());
      }
      reporter.notice(absl::StrFormat("%s is not available (%s). Trying %s.",
                                      refused, hub::RefusalOf(path.status()),
                                      model));
    }
    path = hub::PullCandidate(model, reporter);
    if (hub::RefusalOf(path.status()).empty()) break;
    refused = model;
  }
  return path;
}

}  // namespace motley

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input_files.h"
#include "cli/keep_grpc.h"
#include "cli/logit_spool.h"
#include "cli/scores.h"
#include "coordinator/api/json.h"
#include "coordinator/engine/engine.h"
#include "glog/logging.h"
#include "kernels/quant/tensor_type.h"
#include "model/architectures/model_spec.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/store.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {
namespace {

constexpr int kUsualChunkTokens = 512;
constexpr int kShortestChunkTokens = 4;
constexpr int kLogitRows = 64;
constexpr int64_t kMaxTextBytes = 256 * kMiB;

using Chunk = std::vector<int32_t>;

// A model and how it is run.
struct Subject {
  GgufFile file;
  std::unique_ptr<Tokenizer> tokenizer;
  PlanOptions plan;
  Series surprises;
};

// How the model differs from the one that it is held against.
struct Differences {
  Series divergences;
  Series same_tops;  // 1 or 0.
};

// Only a chunk's second half is scored, so that each token has some context.
// The logits of this token predict the first that is.
int FirstRowOf(const Chunk& chunk) {
  return static_cast<int>(chunk.size() / 2);
}
int64_t RowsOf(const Chunk& chunk) {
  return std::ssize(chunk) - FirstRowOf(chunk) - 1;
}

absl::StatusOr<Subject> OpenSubject(const std::string& model,
                                    PlanOptions plan) {
  ASSIGN_OR_RETURN(const std::string path, FindModel(model));
  ASSIGN_OR_RETURN(GgufFile file, GgufFile::Open(path));
  auto tokenizer = Tokenizer::Load(file.metadata());
  RETURN_IF_ERROR(WithContext(tokenizer.status(), path));
  plan.parallel = 1;
  plan.drafting = PlanOptions::Drafting::kNone;
  plan.encoder_path = "";
  plan.logit_rows = kLogitRows;
  return Subject{std::move(file), *std::move(tokenizer), std::move(plan)};
}

absl::Status OtherVocabularies(const Subject& a, const Subject& b) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s and %s have different vocabularies, so their predictions cannot be "
      "compared. Pass two files of the same model.",
      a.file.path(), b.file.path()));
}

bool HaveSameTokens(const Tokenizer& a, const Tokenizer& b) {
  if (a.size() != b.size()) return false;
  for (int32_t token = 0; token < a.size(); ++token) {
    if (a.Piece(token) != b.Piece(token)) return false;
  }
  return true;
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ASSIGN_OR_RETURN(std::string bytes, path == "-"
                                          ? ReadStandardInput()
                                          : ReadInputFile(path, kMaxTextBytes));
  absl::StatusOr<std::string> text = ToPlainText(std::move(bytes));
  RETURN_IF_ERROR(WithContext(text.status(), path));
  if (absl::EndsWith(*text, "\n")) text->pop_back();
  return text;
}

// BOS takes the place of each chunk's first token, and the text's rest is
// dropped, as llama-perplexity has it.
absl::StatusOr<std::vector<Chunk>> ReadChunks(const PerplexityCommand& command,
                                              const Tokenizer& tokenizer,
                                              int length) {
  ASSIGN_OR_RETURN(std::string text, ReadText(command.text_path));
  std::vector<int32_t> tokens =
      tokenizer.Encode(PromptText::Literal(std::move(text)));
  const std::optional<int32_t> bos =
      tokenizer.wants_bos() ? tokenizer.bos() : std::nullopt;
  if (bos) tokens.insert(tokens.begin(), *bos);
  int64_t count = std::ssize(tokens) / length;
  if (count == 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has %d tokens, but a chunk takes %d. Use a longer text, or a "
        "smaller -c.",
        command.text_path, tokens.size(), length));
  }
  if (command.chunks > 0) count = std::min<int64_t>(count, command.chunks);
  std::vector<Chunk> chunks;
  for (int64_t i = 0; i < count; ++i) {
    const auto begin = tokens.begin() + i * length;
    Chunk& chunk = chunks.emplace_back(begin, begin + length);
    if (bos) chunk.front() = *bos;
  }
  return chunks;
}

using LogitReader = absl::FunctionRef<absl::Status(absl::Span<const float>)>;

// It works in the engine's call, since no other request can be held up.
class LogitSink final : public TokenSink {
 public:
  explicit LogitSink(LogitReader reader) : reader_(reader) {}

  bool OnToken(const SampledToken& /*token*/) override { return false; }
  bool OnVector(absl::Span<const float> logits) override {
    status_ = reader_(logits);
    return status_.ok();
  }
  void OnEnd(const TokenOutcome& outcome) override {
    status_.Update(outcome.error);
    ended_.Notify();
  }

  absl::Status Await() const {
    ended_.WaitForNotification();
    return status_;
  }

 private:
  const LogitReader reader_;
  absl::Status status_;
  absl::Notification ended_;
};

double PerplexityOf(const Series& surprises) {
  return std::exp(surprises.Mean());
}

// Adds to the subject's surprises, and shows `reader` each row's logits and
// what they predict. `total` chunks are to be scored in the end.
absl::Status Score(
    Subject& subject, Engine& engine, absl::Span<const Chunk> chunks,
    absl::string_view label, size_t total,
    absl::FunctionRef<absl::Status(absl::Span<const float>, const Prediction&)>
        reader) {
  const EngineInfo& info = engine.info();
  if (std::ssize(chunks.front()) > info.request_context) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s holds %d tokens at most. Pass a -c that is no larger.",
        subject.file.path(), info.request_context));
  }
  for (const Chunk& chunk : chunks) {
    auto next = chunk.begin() + FirstRowOf(chunk) + 1;
    const auto read = [&](absl::Span<const float> logits) {
      const Prediction prediction(logits);
      if (!prediction.valid() || *next >= info.vocabulary) {
        return absl::DataLossError(absl::StrCat(
            subject.file.path(),
            " has no finite logit for some tokens. The file may be damaged."));
      }
      subject.surprises.Add(prediction.SurpriseAt(*next++));
      return reader(logits, prediction);
    };
    const auto sink = std::make_shared<LogitSink>(read);
    TokenRequest request = {
        .prompt = {chunk.begin(), chunk.end() - 1},
        .cache_prompt = false,
        .readout = PromptReadout{Readout::kLogits, FirstRowOf(chunk)}};
    RETURN_IF_ERROR(engine.Submit(std::move(request), sink).status());
    RETURN_IF_ERROR(sink->Await());
    Tell(absl::StrFormat("%s %d of %d: perplexity %.4f so far", label,
                         subject.surprises.size() / RowsOf(chunk), total,
                         PerplexityOf(subject.surprises)));
  }
  return absl::OkStatus();
}

absl::Status ScoreAlone(Subject& model, absl::Span<const Chunk> chunks) {
  ASSIGN_OR_RETURN(const auto engine, StartEngine(model.file, model.plan));
  return Score(model, *engine, chunks, "Chunk", chunks.size(),
               [](absl::Span<const float>, const Prediction&) {
                 return absl::OkStatus();
               });
}

// The two take turns in memory, each for as many chunks as the spool holds.
absl::StatusOr<Differences> Compare(Subject& model, Subject& base,
                                    absl::Span<const Chunk> chunks,
                                    std::optional<int64_t> spool_bytes) {
  const size_t total = chunks.size();
  const int64_t chunk_rows = RowsOf(chunks.front());
  const absl::StatusOr<ModelSpec> spec = ReadModelSpec(base.file);
  RETURN_IF_ERROR(spec.status());
  const int vocabulary = spec->vocabulary();
  ASSIGN_OR_RETURN(LogitSpool spool,
                   LogitSpool::Create(vocabulary, chunk_rows, spool_bytes));
  Differences differences;
  while (!chunks.empty()) {
    ASSIGN_OR_RETURN(auto engine, StartEngine(base.file, base.plan));
    const absl::Span<const Chunk> turn =
        chunks.subspan(0, spool.rows() / chunk_rows);
    chunks.remove_prefix(turn.size());

    int64_t written = 0;
    const auto keep = [&](absl::Span<const float> logits, const Prediction&) {
      return spool.Write(written++, logits);
    };
    RETURN_IF_ERROR(
        Score(base, *engine, turn, "Reference, chunk", total, keep));
    engine.reset();

    ASSIGN_OR_RETURN(engine, StartEngine(model.file, model.plan));
    if (engine->info().vocabulary != vocabulary) {
      return OtherVocabularies(model, base);
    }
    int64_t read = 0;
    const auto compare = [&](absl::Span<const float>,
                             const Prediction& own) -> absl::Status {
      ASSIGN_OR_RETURN(const auto logits, spool.Read(read++));
      const Prediction truth(logits);
      differences.divergences.Add(own.DivergenceFrom(truth));
      differences.same_tops.Add(own.top_token() == truth.top_token() ? 1 : 0);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(Score(model, *engine, turn, "Chunk", total, compare));
  }
  return differences;
}

std::string CacheName(TensorType type) {
  return absl::AsciiStrToLower(InfoOf(type).name);
}

Json SubjectJson(const Subject& subject) {
  const double perplexity = PerplexityOf(subject.surprises);
  return {{"model", subject.file.path()},
          {"cache_type_k", CacheName(subject.plan.cache.keys)},
          {"cache_type_v", CacheName(subject.plan.cache.values)},
          {"perplexity", perplexity},
          {"perplexity_error", perplexity * subject.surprises.Error()}};
}

void AddDifferences(const Differences& differences, Json& report) {
  const Series& divergences = differences.divergences;
  report["kl_divergence"] = {{"mean", divergences.Mean()},
                             {"mean_error", divergences.Error()},
                             {"median", divergences.Quantile(0.5)},
                             {"p90", divergences.Quantile(0.9)},
                             {"p99", divergences.Quantile(0.99)},
                             {"p99_9", divergences.Quantile(0.999)},
                             {"max", divergences.Quantile(1)}};
  report["same_top_token"] = differences.same_tops.Mean();
  report["same_top_token_error"] = differences.same_tops.Error();
}

struct Report {
  struct Comparison {
    Subject base;
    Differences differences;
  };

  const Subject& model;
  size_t chunks = 0;
  int chunk_tokens = 0;
  std::optional<Comparison> comparison;
};

std::string ReportJson(const Report& report) {
  Json json = SubjectJson(report.model);
  json["chunks"] = report.chunks;
  json["chunk_tokens"] = report.chunk_tokens;
  json["scored_tokens"] = report.model.surprises.size();
  if (report.comparison) {
    json["against"] = SubjectJson(report.comparison->base);
    AddDifferences(report.comparison->differences, json);
  }
  return DumpJson(json) + "\n";
}

std::string SubjectText(absl::string_view label, const Subject& subject) {
  const double perplexity = PerplexityOf(subject.surprises);
  return absl::StrFormat(
      "%-15s %.4f +/- %.4f (%s; cache %s, %s)\n", label, perplexity,
      perplexity * subject.surprises.Error(), subject.file.path(),
      CacheName(subject.plan.cache.keys), CacheName(subject.plan.cache.values));
}

std::string ReportText(const Report& report) {
  std::string text = SubjectText("Perplexity", report.model);
  if (report.comparison) {
    const auto& [kl, same_tops] = report.comparison->differences;
    absl::StrAppendFormat(
        &text,
        "%s"
        "KL divergence   %.6f +/- %.6f\n"
        "                median %.6f, 90%% %.6f, 99%% %.6f, 99.9%% %.6f, most "
        "%.6f\n"
        "Same top token  %.2f%% +/- %.2f%%\n",
        SubjectText("Reference", report.comparison->base), kl.Mean(),
        kl.Error(), kl.Quantile(0.5), kl.Quantile(0.9), kl.Quantile(0.99),
        kl.Quantile(0.999), kl.Quantile(1), 100 * same_tops.Mean(),
        100 * same_tops.Error());
  }
  absl::StrAppendFormat(&text, "Scored          %d tokens in %d x %d\n",
                        report.model.surprises.size(), report.chunks,
                        report.chunk_tokens);
  return text;
}

}  // namespace

absl::Status Execute(const PerplexityCommand& command) {
  FLAGS_minloglevel = google::GLOG_WARNING;
  KeepGrpcRunning();
  PlanOptions plan = command.plan;
  const int length = plan.context_tokens.value_or(kUsualChunkTokens);
  if (length < kShortestChunkTokens) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "-c is the length of a chunk here. Pass %d or more, such as %d.",
        kShortestChunkTokens, kUsualChunkTokens));
  }
  plan.context_tokens = length;
  ASSIGN_OR_RETURN(Subject model, OpenSubject(command.model, plan));
  ASSIGN_OR_RETURN(const std::vector<Chunk> chunks,
                   ReadChunks(command, *model.tokenizer, length));

  Report report = {model, chunks.size(), length};
  if (command.against || command.against_cache) {
    plan.cache = command.against_cache.value_or(plan.cache);
    ASSIGN_OR_RETURN(
        Subject base,
        OpenSubject(command.against.value_or(command.model), plan));
    if (!HaveSameTokens(*model.tokenizer, *base.tokenizer)) {
      return OtherVocabularies(model, base);
    }
    ASSIGN_OR_RETURN(Differences differences,
                     Compare(model, base, chunks, command.spool_bytes));
    report.comparison.emplace(
        Report::Comparison{std::move(base), std::move(differences)});
  } else {
    RETURN_IF_ERROR(ScoreAlone(model, chunks));
  }
  return Print(command.json ? ReportJson(report) : ReportText(report));
}

}  // namespace motley

#include "coordinator/api/metrics.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/api/sensors.h"
#include "coordinator/api/text_filters.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace motley {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

// Adds samples that have the same labels to one scrape.
class Series {
 public:
  // `families` must outlive this and its copies.
  explicit Series(std::vector<MetricFamily>& families) : families_(families) {}

  Series With(const char* label, const absl::AlphaNum& value) const {
    Series more = *this;
    // One bad byte, as in a file's name, would fail the whole scrape.
    more.labels_.push_back({label, ToValidUtf8(value.Piece())});
    return more;
  }

  // A name that ends in "_total" is a counter's, and any other a gauge's.
  void Add(const char* name, double value, const char* help) const {
    auto family = std::ranges::find(families_, name, &MetricFamily::name);
    if (family == families_.end()) {
      const MetricType type = absl::EndsWith(name, "_total")
                                  ? MetricType::Counter
                                  : MetricType::Gauge;
      family = families_.insert(family, {name, help, type});
    }
    family->metric.push_back(
        {.label = labels_, .counter = {value}, .gauge = {value}});
  }

 private:
  std::vector<MetricFamily>& families_;
  std::vector<prometheus::ClientMetric::Label> labels_;
};

double Ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// Tokens count when their request ends, as its seconds do, so that one's rate
// can be divided by the other's.
void AddLlamaSeries(const Series& out, const EngineInfo& info,
                    const SchedulerLoad& load) {
  out.Add("llamacpp:prompt_tokens_total", load.ended_prompt_tokens,
          "Prompt tokens that ended requests computed.");
  out.Add("llamacpp:prompt_seconds_total", load.prompt_seconds,
          "Time that ended requests took over their prompts.");
  out.Add("llamacpp:tokens_predicted_total", load.ended_generated_tokens,
          "Tokens that ended requests generated.");
  out.Add("llamacpp:tokens_predicted_seconds_total", load.generation_seconds,
          "Time that ended requests took to generate.");
  out.Add("llamacpp:prompt_tokens_seconds",
          Ratio(load.ended_prompt_tokens, load.prompt_seconds),
          "A request's mean prompt tokens a second, since the model loaded.");
  out.Add("llamacpp:predicted_tokens_seconds",
          Ratio(load.ended_generated_tokens, load.generation_seconds),
          "A request's mean new tokens a second, since the model loaded.");
  out.Add("llamacpp:n_decode_total", load.steps, "Steps.");
  out.Add("llamacpp:n_busy_slots_per_decode",
          Ratio(load.step_sequences, load.steps), "Mean requests in a step.");
  out.Add("llamacpp:n_tokens_max", load.longest_sequence,
          "The most tokens that a request has held.");
  out.Add("llamacpp:requests_processing", load.running_requests,
          "Requests that run.");
  out.Add("llamacpp:requests_deferred", load.waiting_requests,
          "Requests that wait.");
  out.Add("llamacpp:kv_cache_tokens", load.cache_tokens_in_use,
          "Tokens of cache that running requests hold.");
  out.Add("llamacpp:kv_cache_usage_ratio",
          Ratio(load.cache_tokens_in_use, info.cache_tokens),
          "The part of the cache that running requests hold.");
  out.Add("llamacpp:spec_decode_num_draft_tokens_total", load.drafts,
          "Drafts that were checked.");
  out.Add("llamacpp:spec_decode_num_accepted_tokens_total",
          load.accepted_drafts, "Drafts that were right.");
  out.Add("llamacpp:spec_decode_num_drafts_total", load.draft_steps,
          "Times that a request had drafts checked.");
}

void AddModelSeries(const Series& out, const EngineStatus& status) {
  const SchedulerLoad& load = status.load;
  out.Add("motley_ready", status.state == EngineState::kReady ? 1 : 0,
          "Whether the model's workers are loaded.");
  out.Add("motley_restarts_total", status.restarts,
          "Times that the workers were started again after a fault.");
  out.Add("motley_devices_left_out", status.left_out.size(),
          "Devices that the plan does without, since they have failed.");
  out.Add("motley_requests_total", load.ended_requests,
          "Requests that have ended, in any way.");
  out.Add("motley_computed_prompt_tokens_total", load.prompt_tokens,
          "Prompt tokens that were computed, counted at once.");
  out.Add("motley_cached_prompt_tokens_total", load.cached_tokens,
          "Prompt tokens that came from the cache.");
  out.Add("motley_generated_tokens_total", load.generated_tokens,
          "Tokens that were generated, counted at once.");
  out.Add("motley_cache_spilled_bytes", load.spilled_bytes,
          "Host memory that idle conversations hold.");
}

// A stage's step lasts as long as its leader's, which waits for the others.
void AddStageSeries(const Series& out, const WorkerStatus& leader) {
  out.Add("motley_stage_layers", leader.layer_count, "The stage's layers.");
  out.Add("motley_stage_busy_seconds_total", leader.busy_seconds,
          "Time that the stage spent in steps.");
  out.Add("motley_stage_steps_total", leader.steps, "The stage's steps.");
  out.Add("motley_stage_rows_total", leader.rows, "Tokens in those steps.");
}

void AddWorkerSeries(const Series& out, const WorkerStatus& worker) {
  out.Add("motley_worker_busy_seconds_total", worker.busy_seconds,
          "Time that the worker spent in steps and on images.");
  for (const auto& [use, bytes] :
       {std::pair("weights", worker.weight_bytes),
        std::pair("cache", worker.cache_bytes),
        std::pair("scratch", worker.scratch_bytes)}) {
    out.With("use", use)
        .Add("motley_worker_memory_bytes", bytes,
             "Memory that the worker took at load.");
  }
  out.Add("motley_worker_capacity_bytes", worker.memory_bytes,
          "All memory of the worker's card, or of its machine.");
  if (worker.cached_experts > 0) {
    out.Add("motley_worker_expert_lookups_total", worker.expert_lookups,
            "Routed experts that were looked for in the card's cache.");
    out.Add("motley_worker_expert_hits_total", worker.expert_hits,
            "Routed experts that were found there.");
  }
  const Sensors sensors = ReadSensors(worker);
  if (sensors.celsius == 0) return;
  out.Add("motley_worker_temperature_celsius", sensors.celsius,
          "Of the worker's card, or of its machine's hottest CPU.");
  if (worker.card.empty()) return;
  out.Add("motley_worker_throttled", sensors.throttling.text.empty() ? 0 : 1,
          "Whether heat or power slows the worker's card.");
}

void AddRigSeries(const Series& out, const EngineStatus& status) {
  std::set<int> stages;
  for (size_t i = 0; i < status.workers.size(); ++i) {
    const WorkerStatus& worker = status.workers[i];
    const bool has_layers = worker.part == "layers" || worker.part == "tensors";
    if (has_layers && stages.insert(worker.stage).second) {
      AddStageSeries(out.With("stage", worker.stage), worker);
    }
    AddWorkerSeries(out.With("worker", i)
                        .With("device", worker.device)
                        .With("part", worker.part),
                    worker);
  }
  for (const LinkStatus& hop : status.hops) {
    const Series link = out.With("cargo", hop.cargo)
                            .With("workers", absl::StrJoin(hop.workers, ","))
                            .With("transport", hop.transport);
    link.Add("motley_link_messages_total", hop.messages,
             "Steps' activations, or sums, that crossed the link.");
    link.Add("motley_link_bytes_total", hop.bytes,
             "Their bytes, counted once however many workers got them.");
  }
}

}  // namespace

absl::Status Metrics(const ServerCall& call) {
  std::vector<MetricFamily> families;
  const Series server(families);
  std::vector<LoadedModel> models = call.models.Loaded();
  server.With("version", MOTLEY_VERSION)
      .Add("motley_build_info", 1, "The server's version.");
  server.Add("motley_models_loaded", models.size(),
             "Models that are loaded or loading.");
  for (const LoadedModel& model : models) {
    const Engine& engine = model.service->engine();
    const EngineStatus status = engine.status();
    const Series own = server.With("model", model.service->name());
    // Scripts that read llama-server's lines expect no labels.
    AddLlamaSeries(call.models.serves_stores() ? own : server, engine.info(),
                   status.load);
    AddModelSeries(own, status);
    AddRigSeries(own, status);
  }
  models.clear();  // Or a slow client would hold up an unloading.
  call.responder.Send(200, "text/plain; version=0.0.4; charset=utf-8",
                      prometheus::TextSerializer().Serialize(families));
  return absl::OkStatus();
}

}  // namespace motley

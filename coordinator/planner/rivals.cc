#include "coordinator/planner/rivals.h"

#include <algorithm>
#include <functional>
#include <future>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "coordinator/planner/expert_hosts.h"

namespace motley {
namespace {

using Worker = internal::WorkerPlan;

struct Variant {
  std::string flags;
  std::function<void(PlanOptions&)> apply;
};

bool Has(const internal::Plan& plan, Worker::Part part) {
  return std::ranges::count(plan.workers(), part, &Worker::part) > 0;
}

// Only flags that the user has left open.
std::vector<Variant> VariantsOf(const ModelSpec& model,
                                const PlanOptions& options,
                                const Planned& best) {
  const internal::Plan& plan = best.plan;
  std::vector<std::string> cards = best.idle_cards;
  const Worker* fullest = nullptr;
  for (const Worker& worker : plan.workers()) {
    if (!worker.has_cuda()) continue;
    cards.push_back(worker.name());
    if (fullest == nullptr ||
        worker.budget().weight_bytes() > fullest->budget().weight_bytes()) {
      fullest = &worker;
    }
  }
  std::ranges::sort(cards);
  std::vector<Variant> variants;
  const auto split = [&](const char* mode) {
    variants.push_back({absl::StrCat("-sm ", mode),
                        [=](PlanOptions& o) { o.split_mode = mode; }});
  };
  const auto use = [&](const std::vector<std::string>& names) {
    variants.push_back({absl::StrCat("--devices ", absl::StrJoin(names, ",")),
                        [=](PlanOptions& o) { o.devices = names; }});
  };
  if (options.split_mode == "auto" && cards.size() > 1) {
    split("tensor");
    if (Has(plan, Worker::TENSORS)) split("layer");
  }
  if (options.devices.empty() && options.layer_shares.empty()) {
    if (!best.idle_cards.empty()) use(cards);
    if (fullest != nullptr && cards.size() > 1) use({fullest->name()});
    if (fullest != nullptr || Has(plan, Worker::TENSORS)) use({"cpu"});
  }
  if (HasExperts(model) && fullest != nullptr && !options.hosted_layers &&
      options.expert_hosts.empty()) {
    variants.push_back({"--cpu-moe", [](PlanOptions& o) {
                          o.hosted_layers = PlanOptions::kAllLayers;
                        }});
    if (Has(plan, Worker::EXPERTS)) {
      variants.push_back(
          {"--n-cpu-moe 0", [](PlanOptions& o) { o.hosted_layers = 0; }});
    }
  }
  if (!options.asks_to_stream() &&
      std::ranges::any_of(plan.stages(), &internal::Stage::stream_rows)) {
    variants.push_back(
        {"--stream-on none", [](PlanOptions& o) { o.stream_on = "none"; }});
  }
  return variants;
}

bool EncodesOnCard(const internal::Plan& plan) {
  return plan.has_encoder() && plan.workers(plan.encoder().worker()).has_cuda();
}

absl::string_view WhyNotTaken(const Planned& faster, const Planned& best,
                              const Workload& workload) {
  if (EncodesOnCard(best.plan) && !EncodesOnCard(faster.plan)) {
    return "but encodes no images on a card";
  }
  return workload.fills_slots ? "for a single request"
                              : "but is tried only with that flag";
}

std::string Verdict(const Planned& rival, const Planned& best,
                    const Workload& workload) {
  const Time usual = best.forecast.TimeFor(workload);
  const Time more = rival.forecast.TimeFor(workload) - usual;
  const double percent = 100 * more.total() / usual.total();
  if (percent <= -0.5) {
    return absl::StrFormat("takes %.0f%% less time, %s", -percent,
                           WhyNotTaken(rival, best, workload));
  }
  if (percent < 0.5) return "as fast";
  const auto worst = std::ranges::max_element(more.seconds);
  return absl::StrFormat(
      "takes %.0f%% longer, with %.3g s more of %s", percent, *worst,
      Describe(static_cast<Cause>(worst - more.seconds.begin())));
}

// Of the options' context and its halves, the longest that fits.
std::optional<int> LongestContext(const ModelSpec& model, Offers offers,
                                  PlanOptions options) {
  constexpr int kShortest = 512;
  int tokens = options.context_tokens.value_or(8 * kShortest);
  if (tokens == 0) tokens = model.trained_context;
  const auto fits = [&](int context) {
    options.context_tokens = context;
    return MakePlan(model, offers, options).ok();
  };
  const int least = std::min(tokens, kShortest);
  if (!fits(least)) return std::nullopt;
  while (tokens > least && !fits(tokens)) tokens /= 2;
  return std::max(tokens, least);
}

}  // namespace

std::vector<Rival> FindRivals(const ModelSpec& model, Offers offers,
                              const PlanOptions& options, const Planned& best) {
  const internal::Plan& plan = best.plan;
  PlanOptions same = options;
  if (!same.context_tokens) {
    same.context_tokens = plan.capacity().pages() * kPageTokens;
  }
  ModelSpec kept = model;
  if (plan.drafting() == internal::Plan::MTP) {
    same.drafting = PlanOptions::Drafting::kMtp;
  } else {
    kept.drafter.reset();
  }
  if (!plan.has_encoder()) kept.encoder.reset();
  const std::vector<Variant> variants = VariantsOf(model, options, best);
  std::vector<std::future<absl::StatusOr<Planned>>> others;
  for (const Variant& variant : variants) {
    PlanOptions changed = same;
    variant.apply(changed);
    others.push_back(std::async(
        [&kept, offers, changed] { return MakePlan(kept, offers, changed); }));
  }

  const Workload workload = WorkloadOf(options);
  std::set<std::vector<std::string>> seen = {DescribePlan(plan)};
  std::vector<Rival> rivals;
  for (size_t v = 0; v < variants.size(); ++v) {
    const absl::StatusOr<Planned> other = others[v].get();
    if (!other.ok() || !seen.insert(DescribePlan(other->plan)).second) continue;
    rivals.push_back(
        {variants[v].flags, other->forecast, Verdict(*other, best, workload)});
  }
  std::ranges::sort(rivals, {}, [&](const Rival& rival) {
    return rival.forecast.TimeFor(workload).total();
  });
  return rivals;
}

std::vector<std::string> FindFlagsThatFit(const ModelSpec& model, Offers offers,
                                          const PlanOptions& options) {
  ModelSpec smaller = model;
  PlanOptions tried = options;
  std::vector<std::string> flags;
  std::vector<std::string> found;
  const auto shorten = [&] {
    const std::optional<int> tokens = LongestContext(smaller, offers, tried);
    if (!tokens) return;
    std::vector<std::string> all = flags;
    if (tokens != options.context_tokens) {
      all.push_back(absl::StrCat("-c ", *tokens));
    }
    found.push_back(absl::StrJoin(all, " "));
  };
  shorten();
  if (options.cache.keys == CacheTypes().keys) {
    tried.cache = {TensorType::kQ8_0, TensorType::kQ8_0};
    smaller.SetCacheTypes(tried.cache);
    flags.emplace_back("-ctk q8_0 -ctv q8_0");
    shorten();
  }
  if (!found.empty()) return found;
  tried.parallel = 1;
  smaller.encoder.reset();
  flags.emplace_back(model.encoder ? "-np 1 --no-mmproj" : "-np 1");
  shorten();
  return found;
}

}  // namespace motley

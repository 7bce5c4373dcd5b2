#include "coordinator/planner/choice.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/cores.h"
#include "coordinator/planner/shortfalls.h"
#include "coordinator/planner/write_plan.h"

namespace motley {
namespace {

constexpr int kDefaultSlots = 4;
constexpr int kCheckpointsPerSlot = 2;

// Without -c: the least, and bounds of the most for each of -np.
constexpr int kLeastContext = 4096;
constexpr int kUsualContext = 32768;
constexpr int kLongestContext = 262144;

// How much slower a request may get for a longer context, and for an encoder
// that is on a card.
constexpr double kContextPrice = 1.05;
constexpr double kEncoderPrice = 1.1;

Score Allowing(Score score, double price) {
  return {score.breaches, score.seconds * price};
}

// From the longest to the shortest.
std::vector<int> ContextsToTry(const ModelSpec& model,
                               const PlanOptions& options) {
  if (options.context_tokens == 0) {
    return {std::min(model.trained_context, kMaxContext)};
  }
  if (options.context_tokens) return {*options.context_tokens};
  const int each =
      std::clamp(model.trained_context, kUsualContext, kLongestContext);
  std::vector<int> contexts = {
      std::min(each * options.parallel.value_or(1), kMaxContext)};
  while (contexts.back() > kLeastContext) {
    contexts.push_back(std::max(contexts.back() / 2, kLeastContext));
  }
  return contexts;
}

// Whether, on every machine, the CPUs' part of the context needs at most a
// quarter of the memory that their weights leave.
bool IsModestOnHosts(const internal::Plan& plan, Offers offers) {
  for (int machine = 0; machine < std::ssize(offers); ++machine) {
    int64_t spare_bytes = offers[machine].machine.memory_bytes;
    int64_t cache_bytes = 0;
    for (const internal::WorkerPlan& worker : plan.workers()) {
      if (!worker.has_cpu() || worker.machine() != machine) continue;
      spare_bytes -= worker.budget().weight_bytes();
      cache_bytes += worker.budget().cache_bytes();
    }
    if (cache_bytes > spare_bytes / 4) return false;
  }
  return true;
}

// `guest` may be null.
std::string NamesOf(const Team& team, const Device* guest = nullptr) {
  std::vector<absl::string_view> names;
  names.reserve(team.devices.size() + 1);
  for (const Device* device : team.devices) names.emplace_back(device->name);
  if (guest != nullptr && !team.Has(*guest)) names.emplace_back(guest->name);
  return absl::StrJoin(names, " + ");
}

// Lays the solution out, and times it for one request.
Forecast LayOut(const Solution& solution, Layout& layout) {
  Setting setting = solution.setting;
  setting.requests = 1;
  const Overheads overheads(setting);
  Forecast forecast;
  std::vector<const Team*> teams;
  std::vector<Time> steps;
  std::vector<std::string> names;
  for (const Solution::Stage& stage : solution.stages) {
    const Tariff tariff(setting, overheads, *stage.team, stage.streamer,
                        stage.guest_seats);
    const Quote<Time> quote =
        tariff.LayOut(stage.layers, stage.hosted, layout.emplace_back());
    teams.push_back(stage.team);
    steps.push_back(quote.prefill);
    names.push_back(
        NamesOf(*stage.team, quote.streams ? stage.streamer : nullptr));
    forecast.decode.Add(quote.decode * kNewTokens, NamesOf(*stage.team));
    forecast.origin = std::min(forecast.origin, tariff.origin());
    forecast.on_cards |= stage.team->has_card() || quote.streams;
  }
  const bool overlap = solution.hosted_layers() == 0 && !TakeTurns(teams);
  const auto slowest = std::ranges::max_element(steps, {}, &Time::total);
  const double count = setting.steps();
  for (size_t s = 0; s < steps.size(); ++s) {
    const bool hidden = overlap && &steps[s] != &*slowest;
    forecast.prefill.Add(steps[s] * (hidden ? 1 : count), names[s]);
  }
  return forecast;
}

}  // namespace

double UsualPart(const internal::Capacity& capacity,
                 const PlanOptions& options) {
  if (options.context_tokens) return 1;
  const double usual = 1.0 * kUsualContext * options.parallel.value_or(1);
  return std::min(capacity.pages() * kPageTokens / usual, 1.0);
}

Chooser::Chooser(const ModelSpec& model, Offers offers, PlanOptions options)
    : model_(model),
      offers_(offers),
      options_(std::move(options)),
      survey_(model) {}

absl::Status Chooser::FindDevices() {
  ASSIGN_OR_RETURN(devices_, ChooseDevices(offers_, options_, notices_));
  ASSIGN_OR_RETURN(
      hosts_, ChooseExpertHosts(model_, offers_, options_, devices_, notices_));
  ASSIGN_OR_RETURN(streamer_, NamedStreamer(offers_, options_, notices_));
  if (!streamer_ && options_.stream_on != "none") options_.stream_on = "auto";
  if (!model_.encoder) return absl::OkStatus();
  encoder_ = {.name = "cpu", .offer = offers_.data()};
  if (!IsDevice(options_.encoder_on, "cuda")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<Device> card,
                   NamedCard(options_.encoder_on, offers_, notices_));
  if (!card) return absl::OkStatus();
  encoder_ = card;
  const int64_t bytes = DeviceBytes(EncoderBudget(*model_.encoder, true));
  if (bytes <= CardRoom(*card->card)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "The image encoder needs %s, but %s has room for %s. Pass --mmproj-on "
      "cpu, or a smaller --image-max-tokens.",
      FormatBytes(bytes), card->name, FormatBytes(CardRoom(*card->card))));
}

void Chooser::SetContext(int tokens, Question& question) const {
  const int slots = options_.parallel.value_or(kDefaultSlots);
  const int parts = options_.parallel.value_or(1);
  const int sequence_tokens =
      std::max(std::min(tokens / parts, model_.trained_context), 2);
  const int usable =
      std::min<int64_t>(tokens, int64_t{slots} * sequence_tokens);
  const bool recurrent =
      FootprintOf(model_, {0, model_.layers()}).state_bytes > 0;

  internal::Capacity& capacity = question.setting.capacity;
  capacity.set_slots(slots);
  capacity.set_pages(
      std::max(DivideRoundingUp(usable, kPageTokens),
               parts * DivideRoundingUp(sequence_tokens, kPageTokens)));
  capacity.set_checkpoints(recurrent ? kCheckpointsPerSlot * slots : 0);
  capacity.set_sequence_tokens(sequence_tokens);
  if (model_.drafter || options_.drafting == PlanOptions::Drafting::kNgram) {
    capacity.set_draft_rows(options_.most_drafts);
  }
  question.setting.requests = WorkloadOf(options_).fills_slots ? slots : 1;
}

bool Chooser::Solve() {
  lineups_ = LineUp(model_.layers(), devices_, options_);
  question_.shuns_hosts = hosts_.layers == 0 && AreNamed(devices_, options_);
  question_.streamers.clear();
  if (streamer_) question_.streamers.push_back(&*streamer_);
  for (const Device& device : devices_) {
    // A share of 0 is how -ts keeps a card free.
    const bool spared = HasShares(devices_) && device.share == 0;
    if (options_.stream_on == "auto" && device.is_card() && !spared) {
      question_.streamers.push_back(&device);
    }
  }
  for (const Ram ram : {Ram::kWithin, Ram::kSwap, Ram::kUnlimited}) {
    question_.setting.ram = ram;
    if (std::optional<Solution> found = Search(question_)) {
      best_ = *std::move(found);
      return true;
    }
  }
  return false;
}

// It takes flags that fix a card's layers, or its part of them, to get here.
std::string Chooser::WhyNoFit() const {
  internal::Capacity capacity = question_.setting.capacity;
  capacity.set_step_rows(options_.step_tokens.value_or(kShortestStepRows));
  ExpertHosts hosts = hosts_;
  hosts.layers = question_.most_hosted;
  Layout layout;
  int begin = 0;
  for (const int t : lineups_.orders.front()) {
    const Team& team = lineups_.teams[t];
    const int end =
        team.devices.size() > 1 ? model_.layers() : begin + team.least;
    if (end > begin)
      layout.push_back({{begin, end}, team.devices, team.weights});
    begin = end;
  }
  return DescribeFullestCard(model_, layout, hosts, capacity);
}

absl::Status Chooser::Fit() {
  RETURN_IF_ERROR(FindDevices());
  const bool open = !hosts_.devices.empty() && hosts_.layers == 0;
  question_ = {.setting = {.model = &model_,
                           .survey = &survey_,
                           .offers = offers_,
                           .hosts = &hosts_,
                           .options = &options_,
                           .encoder = encoder_ ? &*encoder_ : nullptr},
               .lineups = &lineups_,
               .least_hosted = hosts_.layers,
               .most_hosted = open ? model_.layers() : hosts_.layers};
  SetContext(ContextsToTry(model_, options_).back(), question_);

  bool fits = Solve();
  if (!fits && HasShares(devices_)) {
    notices_.push_back(WhyNoFit() + " For now, -ts is dropped.");
    for (Device& device : devices_) device.share = 0;
    ++dropped_flags_;
    fits = Solve();
  }
  if (!fits && options_.splits_tensors()) {
    notices_.push_back(WhyNoFit() + " For now, the split is by layer.");
    options_.split_mode = "layer";
    ++dropped_flags_;
    fits = Solve();
  }
  if (!fits) return absl::InternalError("The planner has found no plan.");
  if (!open && hosts_.layers > 0 && Spilled(best_) > 0) RaiseHostedLayers();
  return absl::OkStatus();
}

// Hosting more experts costs far less than whole layers on the CPU.
void Chooser::RaiseHostedLayers() {
  Question raised = question_;
  raised.most_hosted = model_.layers();
  std::optional<Solution> found = Search(raised, best_.score);
  if (!found || Spilled(*found) >= Spilled(best_)) return;
  question_ = std::move(raised);
  best_ = *std::move(found);
}

int Chooser::Spilled(const Solution& solution) const {
  if (std::ranges::none_of(devices_, &Device::is_card)) return 0;
  int layers = 0;
  for (const Solution::Stage& stage : solution.stages) {
    const Team& team = *stage.team;
    if (team.has_card()) continue;
    layers += stage.layers.size() -
              std::max(team.least, team.wish == Team::Wish::kSome ? 1 : 0);
  }
  return layers;
}

int Chooser::Concessions() const {
  const bool raised =
      hosts_.layers > 0 && best_.hosted_layers() > hosts_.layers;
  return dropped_flags_ + (raised ? 1 : 0);
}

bool Chooser::HasRoom() const {
  return best_.setting.ram == Ram::kWithin && Spilled(best_) == 0 &&
         best_.score.breaches == 0 && Concessions() == 0 &&
         best_.hosted_layers() <= hosts_.layers;
}

bool Chooser::Beats(const Chooser& other, double gain) const {
  if (best_.setting.ram != Ram::kWithin ||
      Concessions() > other.Concessions() ||
      Spilled(best_) > other.Spilled(other.best_)) {
    return false;
  }
  const auto rank = [](const Chooser& chooser, double decode_gain) {
    Layout layout;
    Workload workload = WorkloadOf(chooser.options_);
    workload.decode_weight /= decode_gain;
    const Solution& best = chooser.best_;
    return std::tuple(best.score.breaches,
                      LayOut(best, layout).TimeFor(workload).total());
  };
  return rank(*this, gain) <= rank(other, 1);
}

// The search moves layers among the cards that have some, so one of those
// stands for all. Another that has none is the second choice.
void Chooser::PlaceEncoder() {
  if (!model_.encoder || options_.encoder_on != "auto") return;
  const Device* roomiest[2] = {};
  for (const Device& card : devices_) {
    if (!card.is_card() || card.machine > 0 ||
        (HasShares(devices_) && card.share == 0)) {
      continue;
    }
    const auto has_it = [&](const Solution::Stage& stage) {
      return stage.team->Has(card);
    };
    const Device*& known = roomiest[absl::c_none_of(best_.stages, has_it)];
    if (known == nullptr || CardRoom(*card.card) > CardRoom(*known->card)) {
      known = &card;
    }
  }
  for (const Device* card : roomiest) {
    Question tried = question_;
    tried.setting.encoder = card;
    if (card == nullptr || tried.setting.RoomOn(*card) < 0) continue;
    // Any price is right if the card ends a lack of RAM.
    const bool short_of_ram = best_.setting.ram != Ram::kWithin;
    tried.setting.ram = Ram::kWithin;
    std::optional<Solution> found = Search(
        tried, short_of_ram ? kNoBound : Allowing(best_.score, kEncoderPrice));
    if (!found || (!short_of_ram && Spilled(*found) > Spilled(best_))) continue;
    question_ = std::move(tried);
    best_ = *std::move(found);
    return;
  }
}

void Chooser::GrowContext(const Question& base, Solution& solution) const {
  if (solution.setting.ram != Ram::kWithin) return;
  const std::vector<int> contexts = ContextsToTry(model_, options_);
  const Score bound = Allowing(solution.score, kContextPrice);
  // Bisection, which first tries the longest.
  size_t first = 0;
  size_t known = contexts.size() - 1;
  for (size_t tried = 0; first < known; tried = (first + known) / 2) {
    Question question = base;
    SetContext(contexts[tried], question);
    std::optional<Solution> found = Search(question, bound);
    if (found && IsModestOnHosts(Write(*found).plan, offers_)) {
      solution = *std::move(found);
      known = tried;
    } else {
      first = tried + 1;
    }
  }
}

Planned Chooser::Write(const Solution& solution) const {
  Layout layout;
  Planned planned = {.forecast = LayOut(solution, layout)};
  ExpertHosts hosts = hosts_;
  hosts.layers = solution.hosted_layers();
  const Setting& setting = solution.setting;
  planned.plan = WritePlan(model_, layout, hosts, setting.capacity, options_);
  ShareCores(offers_, layout, hosts, options_, planned.plan);
  if (setting.encoder != nullptr) {
    SeatEncoder(*model_.encoder, *setting.encoder, options_, planned.plan);
  }
  KeepOffSlowCores(offers_, planned.plan);
  return planned;
}

Planned Chooser::Finish() {
  Solution on_cpu = best_;
  const Question before = question_;
  PlaceEncoder();
  GrowContext(question_, best_);
  if (best_.setting.encoder != on_cpu.setting.encoder &&
      !options_.asks_for_images() &&
      UsualPart(best_.setting.capacity, options_) < 1) {
    GrowContext(before, on_cpu);
    if (on_cpu.setting.capacity.pages() > best_.setting.capacity.pages()) {
      best_ = std::move(on_cpu);
    }
  }
  Planned planned = Write(best_);
  planned.notices = notices_;
  NoteShortfalls({model_, devices_, hosts_, options_, best_, Spilled(best_)},
                 planned);
  return planned;
}

}  // namespace motley

#include "coordinator/planner/planner.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/choice.h"
#include "coordinator/planner/shortfalls.h"

namespace motley {
namespace {

constexpr int kMaxSlots = 256;
constexpr int kMaxThreads = 1024;
constexpr int kLeastUsualStepRows = 256;
// How much slower a model may get so that others stay loaded.
constexpr double kNeighbourPrice = 1.1;

// Without --cache-ram, the most that it is.
constexpr int64_t kUsualCacheRamBytes = 8 * kGiB;
// These bound the coordinator's books.
constexpr int64_t kMostHostPages = 1 << 17;
constexpr int64_t kMostAddedCheckpoints = 1024;

constexpr absl::string_view kKernels[] = {
    "auto", "plain", "avx512", "avxvnni", "avx2", "portable", "reference"};
constexpr absl::string_view kTransports[] = {"auto", "shm", "nccl"};
constexpr absl::string_view kGoals[] = {"balanced", "decode", "prefill",
                                        "throughput"};

absl::Status CheckRange(absl::string_view flag, std::optional<int> value,
                        int lowest, int highest) {
  if (!value || (*value >= lowest && *value <= highest)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d. Pass a number from %d to %d.", flag, *value, lowest, highest));
}

// Only an NCCL that is demanded may cost the model memory. What it really takes
// is measured before the model loads.
void LeaveReserves(const PlanOptions& options, internal::CardList& cards) {
  for (internal::Card& card : *cards.mutable_cards()) {
    int64_t bytes = options.card_reserve_bytes;
    if (options.transport == "nccl") {
      bytes += std::min(card.total_bytes() / 8, 512 * kMiB);
    }
    card.set_free_bytes(std::max<int64_t>(card.free_bytes() - bytes, 0));
  }
}

int UsualStep(const internal::Plan& plan) {
  return std::min(plan.capacity().step_rows(), kLeastUsualStepRows);
}

// A drafter that was not asked for stays only if it gains more than its memory
// costs, and takes nothing away that the model would have without it.
absl::StatusOr<Planned> ChooseDrafter(const ModelSpec& model, Offers offers,
                                      const PlanOptions& options) {
  Chooser with(model, offers, options);
  RETURN_IF_ERROR(with.Fit());
  if (!model.drafter || options.drafting != PlanOptions::Drafting::kAuto) {
    return with.Finish();
  }
  std::optional<Planned> drafting;
  const auto context = [&](const Planned& planned) {
    return UsualPart(planned.plan.capacity(), options);
  };
  const auto has_usual_sizes = [&] {
    return context(*drafting) == 1 &&
           UsualStep(drafting->plan) == kLeastUsualStepRows;
  };
  if (with.HasRoom()) {
    drafting = with.Finish();
    if (has_usual_sizes()) return *std::move(drafting);
  }

  ModelSpec plain = model;
  plain.drafter.reset();
  Chooser without(plain, offers, options);
  RETURN_IF_ERROR(without.Fit());
  if (!drafting && with.Beats(without, kDraftingGain)) {
    drafting = with.Finish();
    if (has_usual_sizes()) return *std::move(drafting);
  }
  Planned planned = without.Finish();
  if (drafting && context(*drafting) >= context(planned) &&
      UsualStep(drafting->plan) >= UsualStep(planned.plan)) {
    return *std::move(drafting);
  }
  planned.notices.emplace_back(
      "Drafting is off, since the model has better use for the memory of the "
      "MTP block. --spec-type draft-mtp keeps it.");
  return planned;
}

// An encoder that was not asked for stays only if RAM is not short.
absl::StatusOr<Planned> ChooseEncoder(const ModelSpec& model, Offers offers,
                                      const PlanOptions& options) {
  ASSIGN_OR_RETURN(Planned seeing, ChooseDrafter(model, offers, options));
  if (!model.encoder || options.asks_for_images() ||
      RamShortfall(seeing.plan, offers.front()) <= 0) {
    return seeing;
  }
  ModelSpec blind = model;
  blind.encoder.reset();
  ASSIGN_OR_RETURN(Planned planned, ChooseDrafter(blind, offers, options));
  planned.notices.push_back(absl::StrFormat(
      "Images are off, since RAM is too short for their encoder. --mmproj %s "
      "keeps it, and a smaller --image-max-tokens makes it need less.",
      model.encoder->path));
  return planned;
}

// What does not fit in RAM is read from the disk whenever a step needs it.
void AddSwapping(const ModelSpec& model, int64_t bytes, Planned& planned) {
  const Time pass(Cause::kMemory,
                  static_cast<double>(bytes) / kSwapBytesPerSecond);
  const auto* moe = std::get_if<MoeSpec>(&model.blocks.front().feed_forward);
  const double used =
      moe == nullptr ? 1 : 1.0 * moe->experts_per_row / model.experts();
  const int steps =
      DivideRoundingUp(kPromptTokens, planned.plan.capacity().step_rows());
  planned.forecast.decode.Add(pass * (used * kNewTokens), "the swap device");
  planned.forecast.prefill.Add(pass * steps, "the swap device");
}

// Shares --cache-ram between pages and checkpoints, on each machine. It comes
// out of the RAM that the plan leaves, and so never changes a plan.
void AddSpill(Offers offers, const PlanOptions& options, Planned& planned) {
  internal::Plan& plan = planned.plan;
  int64_t pages = kMostHostPages;
  int64_t checkpoints =
      plan.capacity().checkpoints() > 0 ? kMostAddedCheckpoints : 0;
  for (int machine = 0; machine < std::ssize(offers); ++machine) {
    int64_t page_bytes = 0;
    int64_t state_bytes = 0;
    for (const internal::WorkerPlan& worker : plan.workers()) {
      if (worker.machine() != machine) continue;
      page_bytes += worker.budget().page_bytes();
      state_bytes += worker.budget().state_bytes();
    }
    if (page_bytes + state_bytes == 0) continue;
    const Offer& offer = offers[machine];
    const int64_t quarter =
        std::max<int64_t>(-RamShortfall(plan, offer), 0) / 4;
    int64_t bytes = options.cache_ram_bytes.value_or(
        std::min(kUsualCacheRamBytes, quarter));
    if (bytes > 3 * quarter) {
      bytes = 3 * quarter;
      planned.notices.push_back(absl::StrFormat(
          "--cache-ram is held to %s on %s, which is three quarters of the "
          "memory that the model leaves.",
          FormatBytes(bytes),
          offer.host.empty() ? "this machine" : offer.host));
    }
    if (state_bytes > 0) {
      checkpoints = std::min(checkpoints, bytes / 2 / state_bytes);
    }
    if (page_bytes > 0) {
      pages = std::min(pages, (bytes - checkpoints * state_bytes) / page_bytes);
    }
  }
  internal::Capacity& capacity = *plan.mutable_capacity();
  capacity.set_host_pages(static_cast<int>(pages));
  capacity.set_checkpoints(capacity.checkpoints() +
                           static_cast<int>(checkpoints));
  for (internal::WorkerPlan& worker : *plan.mutable_workers()) {
    internal::Budget& budget = *worker.mutable_budget();
    budget.set_spill_bytes(pages * budget.page_bytes() +
                           checkpoints * budget.state_bytes());
  }
}

absl::StatusOr<Planned> PlanWithin(const ModelSpec& model, Offers offers,
                                   const PlanOptions& options) {
  ASSIGN_OR_RETURN(Planned planned, ChooseEncoder(model, offers, options));
  for (const Offer& offer : offers) {
    const int64_t bytes = RamShortfall(planned.plan, offer);
    if (bytes <= 0) continue;
    const std::string text = DescribeRamShortfall(planned.plan, offer);
    if (bytes > offer.machine.swap_bytes) {
      return absl::ResourceExhaustedError(text);
    }
    planned.notices.push_back("This will swap and be slow. " + text);
    AddSwapping(model, bytes, planned);
  }
  AddSpill(offers, options, planned);
  return planned;
}

// The cards' free memory already lacks what the neighbours hold, and RAM does
// not. They may stay if the model is about as well off as it would be alone.
absl::StatusOr<Planned> PlanAmongNeighbours(const ModelSpec& model,
                                            std::vector<Offer> shared,
                                            const PlanOptions& options) {
  std::vector<Offer> emptied = shared;
  Machine& machine = shared.front().machine;
  machine.swap_bytes = 0;
  for (const MemoryUse& use : options.neighbours) {
    machine.memory_bytes =
        std::max<int64_t>(machine.memory_bytes - use.ram_bytes, 1);
    for (internal::Card& card : *emptied.front().cards.mutable_cards()) {
      if (card.index() >= std::ssize(use.card_bytes)) continue;
      card.set_free_bytes(card.free_bytes() + use.card_bytes[card.index()]);
    }
  }
  ASSIGN_OR_RETURN(const Planned alone, PlanWithin(model, emptied, options));
  absl::StatusOr<Planned> among = PlanWithin(model, shared, options);
  const auto seconds = [&](const Planned& planned) {
    return planned.forecast.TimeFor(WorkloadOf(options)).total();
  };
  if (among.ok() && seconds(*among) <= kNeighbourPrice * seconds(alone) &&
      among->plan.has_encoder() == alone.plan.has_encoder() &&
      UsualPart(among->plan.capacity(), options) >=
          UsualPart(alone.plan.capacity(), options)) {
    return among;
  }
  return absl::AbortedError("It needs memory that other models hold.");
}

}  // namespace

absl::Status CheckOptions(const PlanOptions& options) {
  RETURN_IF_ERROR(CheckRange("-c", options.context_tokens, 0, kMaxContext));
  RETURN_IF_ERROR(CheckRange("-np", options.parallel, 1, kMaxSlots));
  RETURN_IF_ERROR(CheckRange("-t", options.threads, 1, kMaxThreads));
  RETURN_IF_ERROR(CheckRange("-b", options.batch_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckRange("-ub", options.step_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckRange("--n-cpu-moe", options.hosted_layers, 0,
                             PlanOptions::kAllLayers));
  RETURN_IF_ERROR(
      CheckRange("--stream-from", options.stream_rows, 1, kMaxContext));
  RETURN_IF_ERROR(
      CheckRange("--spec-draft-n-max", options.most_drafts, 1, kMaxDrafts));
  for (const double share : options.layer_shares) {
    if (share >= 0 && share < 1e15) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "-ts has the share %g. Pass numbers from 0 up, such as 3,1.", share));
  }
  if (!absl::c_linear_search(kKernels, options.kernels)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "There are no kernels named \"%s\". Pass --kernels with one of %s.",
        options.kernels, absl::StrJoin(kKernels, ", ")));
  }
  if (const std::string& on = options.encoder_on;
      on != "auto" && !IsDevice(on, "cpu") && !IsDevice(on, "cuda")) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--mmproj-on is \"%s\". Pass auto, cpu, or a card of this machine "
        "such as cuda:1.",
        on));
  }
  if (!absl::c_linear_search(kTransports, options.transport)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "There is no transport named \"%s\". Pass --transport with one of %s.",
        options.transport, absl::StrJoin(kTransports, ", ")));
  }
  if (!absl::c_linear_search(kGoals, options.optimize)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--optimize is \"%s\". Pass one of %s.",
                        options.optimize, absl::StrJoin(kGoals, ", ")));
  }
  return absl::OkStatus();
}

absl::StatusOr<Planned> MakePlan(const ModelSpec& model, Offers offers,
                                 const PlanOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  std::vector<Offer> rated(offers.begin(), offers.end());
  for (Offer& offer : rated) {
    EstimateNodes(offer);
    LeaveReserves(options, offer.cards);
  }
  return options.neighbours.empty()
             ? PlanWithin(model, rated, options)
             : PlanAmongNeighbours(model, rated, options);
}

MemoryUse MemoryOf(const internal::Plan& plan) {
  MemoryUse use = {.ram_bytes = RamShortfall(plan, Offer())};
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.machine() != 0) continue;
    use.ram_bytes += worker.budget().spill_bytes();
    if (!worker.has_cuda()) continue;
    const size_t card = worker.cuda().card().index();
    use.card_bytes.resize(std::max(use.card_bytes.size(), card + 1));
    use.card_bytes[card] += DeviceBytes(worker.budget());
  }
  return use;
}

}  // namespace motley

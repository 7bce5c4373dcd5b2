#include "coordinator/planner/planner.h"

#include <algorithm>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/choice.h"
#include "coordinator/planner/cores.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/loans.h"
#include "coordinator/planner/write_plan.h"

namespace motley {
namespace {

constexpr int kMaxSlots = 256;
constexpr int kMaxThreads = 1024;

constexpr absl::string_view kKernels[] = {"auto", "plain",    "avx512",
                                          "avx2", "portable", "reference"};
constexpr absl::string_view kTransports[] = {"auto", "shm", "nccl"};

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
void LeaveRoomForNccl(std::vector<Offer>& offers) {
  for (Offer& offer : offers) {
    for (internal::Card& card : *offer.cards.mutable_cards()) {
      const int64_t bytes = std::min(card.total_bytes() / 8, 512 * kMiB);
      card.set_free_bytes(std::max<int64_t>(card.free_bytes() - bytes, 0));
    }
  }
}

// Says where the choice falls short of the options.
void NoteShortfalls(const ModelSpec& model, absl::Span<const Device> devices,
                    const ExpertHosts& hosts, const Choice& choice,
                    const PlanOptions& options,
                    std::vector<std::string>& notices) {
  const Layout& layout = choice.layout;
  const internal::Capacity& capacity = choice.plan.capacity();
  int64_t room_bytes = 0;
  for (const Device& device : devices) {
    if (device.is_card()) room_bytes += CardRoom(*device.card);
    const auto has_it = [&](const StageLayout& stage) {
      return absl::c_linear_search(stage.devices, &device) ||
             (!stage.loans.empty() &&
              stage.loans.front().card->card == device.card);
    };
    if (device.number == 0 || absl::c_any_of(layout.stages, has_it)) continue;
    notices.push_back(absl::StrFormat(
        "Device %d (%s%s) is dropped: its share is no layer of the %d.",
        device.number, device.name,
        device.is_card() ? absl::StrCat(", with room for ",
                                        FormatBytes(CardRoom(*device.card)))
                         : "",
        model.layers()));
  }
  if (layout.spilled > 0) {
    const auto card = std::ranges::find_if(devices, &Device::is_card);
    const internal::Budget whole =
        MembersOf(model, {{0, model.layers()}, {&*card}, {1}}, hosts, capacity)
            .front()
            .budget;
    notices.push_back(absl::StrFormat(
        "The CPU takes %d of the %d layers for lack of room on the cards, and "
        "is slower. They have room for %s; the model needs %s for its weights "
        "and %s for a context of %d tokens. A smaller quantisation or a "
        "smaller -c leaves more layers on them%s.",
        layout.spilled, model.layers(), FormatBytes(room_bytes),
        FormatBytes(whole.weight_bytes()),
        FormatBytes(whole.cache_bytes() + whole.scratch_bytes()),
        capacity.pages() * kPageTokens,
        HasExperts(model) && hosts.layers == 0 ? ", and so does --n-cpu-moe"
                                               : ""));
  }

  if (options.context_tokens.value_or(0) / options.parallel.value_or(1) >
      model.trained_context) {
    notices.push_back(absl::StrFormat(
        "A request is held to the %d tokens that the model was trained on.",
        model.trained_context));
  }
  const int step_rows = capacity.step_rows();
  if (step_rows < std::min(options.step_tokens.value_or(kDefaultStepRows),
                           options.batch_tokens)) {
    notices.push_back(
        absl::StrFormat("-ub is held to %d%s.", step_rows,
                        options.step_tokens ? "" : ", to fit the cards"));
  }
}

void NoteIdleKernels(const internal::Plan& plan, const std::string& kernels,
                     std::vector<std::string>& notices) {
  const bool for_cards = kernels == "plain";
  const auto applies = [&](const internal::WorkerPlan& worker) {
    return worker.has_cuda() == for_cards;
  };
  if (kernels == "auto" || std::ranges::any_of(plan.workers(), applies)) return;
  notices.push_back(absl::StrFormat(
      "Ignoring --kernels: %s is for %s.", kernels,
      for_cards ? "cards, and every layer runs on the CPU"
                : "CPU workers, and there is none; --devices cpu gives one"));
}

struct HostBytes {
  int64_t weights = 0;
  int64_t others = 0;
};

HostBytes HostBytesOf(const internal::Plan& plan, const Offer& offer) {
  HostBytes bytes;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.host() != offer.host) continue;
    const internal::Budget& budget = worker.budget();
    bytes.others += budget.checkpoint_bytes() + budget.staging_bytes();
    if (worker.has_cuda()) continue;
    bytes.weights += budget.weight_bytes();
    bytes.others += budget.cache_bytes() + budget.scratch_bytes();
  }
  return bytes;
}

bool Swaps(const internal::Plan& plan, const Offer& offer) {
  const auto [weights, others] = HostBytesOf(plan, offer);
  return weights + others > offer.machine.memory_bytes;
}

absl::Status CheckFitsHost(const internal::Plan& plan, const Offer& offer,
                           std::vector<std::string>& notices) {
  if (!Swaps(plan, offer)) return absl::OkStatus();
  const Machine& machine = offer.machine;
  const auto [weight_bytes, other_bytes] = HostBytesOf(plan, offer);
  const char* remedy = "Use a smaller model or a smaller quantisation.";
  if (weight_bytes < machine.memory_bytes) {
    remedy = "Pass a smaller -c, -np or -ub.";
  } else if (plan.workers().rbegin()->part() == internal::WorkerPlan::EXPERTS) {
    remedy = "Pass a smaller --n-cpu-moe, or use a smaller quantisation.";
  } else if (std::ranges::any_of(plan.workers(),
                                 &internal::WorkerPlan::machine)) {
    remedy = "Give it a smaller share with -ts, or use a smaller quantisation.";
  }
  const std::string shortfall = absl::StrFormat(
      "%s model needs %s for its weights and %s for a context of %d tokens, "
      "but %s has %s of memory. %s",
      std::ranges::any_of(plan.workers(), &internal::WorkerPlan::has_cuda)
          ? "Beyond what the cards hold, the"
          : "The",
      FormatBytes(weight_bytes), FormatBytes(other_bytes),
      plan.capacity().pages() * kPageTokens,
      offer.host.empty() ? "this machine" : offer.host,
      FormatBytes(machine.memory_bytes), remedy);
  if (weight_bytes + other_bytes > machine.memory_bytes + machine.swap_bytes) {
    return absl::ResourceExhaustedError(shortfall);
  }
  notices.push_back(absl::StrCat("This will swap and be slow. ", shortfall));
  return absl::OkStatus();
}

absl::StatusOr<Planned> PlanOn(Offers offers, const ModelSpec& model,
                               const PlanOptions& options) {
  Planned planned;
  auto& [plan, notices] = planned;
  ASSIGN_OR_RETURN(std::vector<Device> devices,
                   ChooseDevices(offers, options, notices));
  ASSIGN_OR_RETURN(ExpertHosts hosts,
                   ChooseExpertHosts(model, offers, options, devices, notices));
  ASSIGN_OR_RETURN(Choice choice, Choose(model, offers, absl::MakeSpan(devices),
                                         hosts, options, notices));
  ASSIGN_OR_RETURN(const std::optional<Device> streamer,
                   NamedStreamer(offers, options, notices));
  const internal::Capacity& capacity = choice.plan.capacity();
  const bool swap = absl::c_any_of(hosts.devices, [&](const Device& host) {
    return Swaps(choice.plan, *host.offer);
  });
  PlanLoans(
      model,
      streamer ? absl::MakeSpan(&*streamer, 1) : absl::MakeConstSpan(devices),
      hosts, swap, capacity, options, choice.layout, notices);
  NoteShortfalls(model, devices, hosts, choice, options, notices);

  plan = WritePlan(model, choice.layout, hosts, capacity, options);
  ShareCores(offers, choice.layout, hosts, options, plan);
  NoteIdleKernels(plan, options.kernels, notices);
  for (const Offer& offer : offers) {
    RETURN_IF_ERROR(CheckFitsHost(plan, offer, notices));
  }
  return planned;
}

int StreamingStages(const internal::Plan& plan) {
  return static_cast<int>(
      std::ranges::count_if(plan.stages(), &internal::Stage::stream_rows));
}

absl::StatusOr<Planned> PlanSteps(Offers offers, const ModelSpec& model,
                                  const PlanOptions& options) {
  ASSIGN_OR_RETURN(Planned planned, PlanOn(offers, model, options));
  if (options.step_tokens) return planned;

  // A pipeline idles for one step of each prompt, and unlike a card, a CPU
  // loses little on shorter ones.
  const auto& workers = planned.plan.workers();
  if (offers.size() == 1 && planned.plan.lanes() > 1 &&
      absl::c_all_of(workers, [](const auto& w) { return w.has_cpu(); })) {
    PlanOptions shorter = options;
    shorter.step_tokens = kDefaultStepRows / 2;
    return PlanOn(offers, model, shorter);
  }

  // Streaming costs the same for a step of any length. So steps grow for it, as
  // long as only the expert cache has to give.
  for (const int rows : {4 * kDefaultStepRows, 2 * kDefaultStepRows}) {
    if (planned.plan.workers().rbegin()->part() !=
        internal::WorkerPlan::EXPERTS) {
      break;
    }
    PlanOptions longer = options;
    longer.step_tokens = rows;
    absl::StatusOr<Planned> tried = PlanOn(offers, model, longer);
    const auto was_said = [&](const std::string& notice) {
      return absl::c_linear_search(planned.notices, notice);
    };
    if (tried.ok() &&
        StreamingStages(tried->plan) >=
            std::max(StreamingStages(planned.plan), 1) &&
        tried->plan.capacity().pages() == planned.plan.capacity().pages() &&
        absl::c_all_of(tried->notices, was_said)) {
      return tried;
    }
  }
  return planned;
}

// The layers that CPUs have, and then those whose experts they have.
std::pair<int, int> OffCards(const internal::Plan& plan) {
  std::pair<int, int> layers;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.has_cuda()) continue;
    (worker.part() == internal::WorkerPlan::EXPERTS ? layers.second
                                                    : layers.first) +=
        worker.layers().end() - worker.layers().begin();
  }
  return layers;
}

// Plans with the encoder on one of this machine's cards.
absl::StatusOr<Planned> PlanAround(const Device& device, Offers offers,
                                   const ModelSpec& model,
                                   const PlanOptions& options) {
  const int64_t bytes =
      DeviceBytes(EncoderBudget(*model.encoder, /*on_card=*/true));
  if (bytes > CardRoom(*device.card)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The image encoder needs %s, but %s has room for %s. Pass --mmproj-on "
        "cpu, or a smaller --image-max-tokens.",
        FormatBytes(bytes), device.name, FormatBytes(CardRoom(*device.card))));
  }
  std::vector<Offer> rest(offers.begin(), offers.end());
  rest[0]
      .cards.mutable_cards(device.card->index())
      ->set_free_bytes(device.card->free_bytes() - bytes);
  ASSIGN_OR_RETURN(Planned planned, PlanSteps(rest, model, options));
  SeatEncoder(*model.encoder, device, options, planned.plan);
  *planned.plan.mutable_workers(planned.plan.encoder().worker())
       ->mutable_cuda()
       ->mutable_card() = *device.card;
  return planned;
}

absl::StatusOr<Planned> PlanImages(Offers offers, const ModelSpec& model,
                                   const PlanOptions& options) {
  ASSIGN_OR_RETURN(Planned planned, PlanSteps(offers, model, options));
  if (!model.encoder) return planned;
  const std::string& name = options.encoder_on;
  if (IsDevice(name, "cuda")) {
    ASSIGN_OR_RETURN(
        const std::vector<Device> named,
        ChooseDevices(offers, {.devices = {name}}, planned.notices));
    if (named.back().is_card()) {
      return PlanAround(named.back(), offers, model, options);
    }
  } else if (name == "auto") {
    std::vector<std::string> said;
    ASSIGN_OR_RETURN(const std::vector<Device> devices,
                     ChooseDevices(offers, options, said));
    for (const Device& device : devices) {
      if (!device.is_card() || device.machine != 0) continue;
      absl::StatusOr<Planned> tried =
          PlanAround(device, offers, model, options);
      if (tried.ok() && OffCards(tried->plan) <= OffCards(planned.plan)) {
        return tried;
      }
    }
  }
  SeatEncoder(*model.encoder, {.name = "cpu", .offer = offers.data()}, options,
              planned.plan);
  return planned;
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
  return absl::OkStatus();
}

absl::StatusOr<Planned> MakePlan(const ModelSpec& model, const Machine& machine,
                                 const internal::CardList& cards,
                                 const PlanOptions& options, Offers others) {
  RETURN_IF_ERROR(CheckOptions(options));
  std::vector<Offer> offers = {
      {.machine = machine, .cards = cards, .threads = options.threads}};
  offers.insert(offers.end(), others.begin(), others.end());
  if (options.transport == "nccl") LeaveRoomForNccl(offers);
  absl::StatusOr<Planned> planned = PlanImages(offers, model, options);
  if (!model.drafter || options.drafting != PlanOptions::Drafting::kAuto) {
    return planned;
  }
  if (planned.ok() && std::ranges::none_of(planned->plan.workers(),
                                           &internal::WorkerPlan::has_cuda)) {
    return planned;
  }
  ModelSpec plain = model;
  plain.drafter.reset();
  ASSIGN_OR_RETURN(Planned without, PlanImages(offers, plain, options));
  if (planned.ok() && OffCards(planned->plan) <= OffCards(without.plan)) {
    return planned;
  }
  without.notices.emplace_back(
      "Drafting is off, since the MTP block would take the room of layers. "
      "--spec-type draft-mtp keeps it.");
  return without;
}

}  // namespace motley

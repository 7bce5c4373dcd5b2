#include "coordinator/engine/leave_out.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "base/status.h"

namespace motley {
namespace {

using Kind = Component::Kind;

// Whether the entry of --devices or --experts-on can stand for that CPU.
bool Names(const std::string& entry, const Component& cpu, Offers offers,
           bool on_any_node) {
  const absl::StatusOr<Place> place = PlaceOf(entry, offers, "");
  if (!place.ok() || place->machine != cpu.machine) return false;
  return cpu.machine != 0 || absl::EqualsIgnoreCase(place->device, cpu.name) ||
         (on_any_node && absl::EqualsIgnoreCase(place->device, "cpu"));
}

// The planner drops a device that has a problem or is not lent.
void Withdraw(const Absence& absence, Offer& offer) {
  const Component& gone = absence.component;
  std::vector<std::string> cards;
  for (internal::Card& card : *offer.cards.mutable_cards()) {
    const std::string name = NameOfCard(card);
    if (gone.kind == Kind::kHost || gone == CardOf(offer, gone.machine, card)) {
      card.set_problem(absence.reason);
    } else if (offer.Lends(name)) {
      cards.push_back(name);
    }
  }
  if (gone.kind == Kind::kCard || gone.machine == 0) return;
  offer.devices = cards.empty() ? std::vector<std::string>{"none"} : cards;
}

void Withdraw(const Component& gone, Offers offers, PlanOptions& options) {
  options.layer_shares.clear();
  if (options.transport == "nccl") options.transport = "auto";
  if (options.split_mode == "none" && options.main_gpu.value_or(0) >= 0) {
    options.split_mode = "auto";
    options.main_gpu.reset();
  }
  if (gone.kind == Kind::kCard) return;
  std::erase_if(options.expert_hosts, [&](const std::string& entry) {
    return Names(entry, gone, offers, /*on_any_node=*/true);
  });
  for (std::string& entry : options.devices) {
    if (gone.machine == 0 && Names(entry, gone, offers, false)) entry = "none";
  }
}

// The planner falls back on this machine's CPU without being asked.
bool UsesAny(const internal::Plan& plan, absl::Span<const Absence> absences) {
  return std::ranges::any_of(plan.workers(), [&](const auto& worker) {
    return std::ranges::count(absences, DeviceOf(worker), &Absence::component);
  });
}

}  // namespace

Component DeviceOf(const internal::WorkerPlan& worker) {
  return {worker.name(), worker.has_cuda() ? Kind::kCard : Kind::kCpu,
          worker.machine()};
}

Component CardOf(const Offer& offer, int machine, const internal::Card& card) {
  return {offer.NameOf(NameOfCard(card)), Kind::kCard, machine};
}

Component HostOf(const Offer& offer, int machine) {
  return {"host " + offer.host, Kind::kHost, machine};
}

Component TheEncoder() { return {"the image encoder", Kind::kEncoder}; }

absl::StatusOr<Planned> MakePlanWithout(absl::Span<const Absence> absences,
                                        ModelSpec model,
                                        std::vector<Offer> offers,
                                        PlanOptions options) {
  for (const Absence& absence : absences) {
    if (absence.component.kind == Kind::kEncoder) {
      model.encoder.reset();
    } else {
      Withdraw(absence, offers[absence.component.machine]);
      Withdraw(absence.component, offers, options);
    }
  }
  ASSIGN_OR_RETURN(Planned planned, MakePlan(model, offers, options));
  if (UsesAny(planned.plan, absences)) {
    options.expert_hosts.clear();
    options.hosted_layers = 0;
    ASSIGN_OR_RETURN(planned, MakePlan(model, offers, options));
  }
  if (UsesAny(planned.plan, absences)) {
    return absl::ResourceExhaustedError("No other device can take its place.");
  }
  // They would only say again what is left out.
  std::erase_if(planned.notices, [&](const std::string& notice) {
    return !absences.empty() && absl::StrContains(notice, " is dropped: ");
  });
  return planned;
}

}  // namespace motley

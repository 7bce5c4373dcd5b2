#include "coordinator/supervisor/reports.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace motley {
namespace {

// Reports that are asked for can come much sooner after another.
constexpr absl::Duration kShortestWindow = absl::Milliseconds(400);

WorkerStatus StatusOf(const internal::WorkerPlan& own, int64_t machine_bytes) {
  const internal::Budget& budget = own.budget();
  return {.device = own.name(),
          .host = own.host(),
          .card = own.cuda().card().name(),
          .card_uuid = own.cuda().card().uuid(),
          .threads = own.cpu().threads(),
          .part = absl::AsciiStrToLower(
              internal::WorkerPlan::Part_Name(own.part())),
          .first_layer = own.layers().begin(),
          .layer_count = own.layers().end() - own.layers().begin(),
          .weight_bytes = budget.weight_bytes(),
          // Checkpoints are never on a card.
          .cache_bytes = budget.cache_bytes() +
                         (own.has_cpu() ? budget.checkpoint_bytes() : 0),
          .scratch_bytes = budget.scratch_bytes(),
          .cached_experts = own.cached_experts(),
          .memory_bytes =
              own.has_cpu() ? machine_bytes : own.cuda().card().total_bytes()};
}

}  // namespace

std::string NameOfWorker(const internal::Plan& plan, int worker) {
  const internal::WorkerPlan& own = plan.workers(worker);
  return absl::StrFormat(
      "Worker %d (%s, %s)", worker, own.name(),
      own.part() == internal::WorkerPlan::IMAGES
          ? "images"
          : absl::StrFormat("layers %d-%d", own.layers().begin(),
                            own.layers().end() - 1));
}

Reports::Reports(const internal::Plan& plan,
                 absl::Span<const int64_t> machine_bytes)
    : plan_(plan), windows_(plan.workers_size()), leaders_(plan.stages_size()) {
  for (const internal::WorkerPlan& worker : plan.workers()) {
    workers_.push_back(StatusOf(worker, machine_bytes[worker.machine()]));
  }
  for (int stage = plan.stages_size() - 1; stage >= 0; --stage) {
    for (const internal::StageMember& member : plan.stages(stage).members()) {
      workers_[member.worker()].stage = stage;
    }
  }
}

void Reports::NotePulse(int worker, const internal::Statistics& report,
                        absl::Time now) {
  WorkerStatus& status = workers_[worker];
  status.steps = report.steps();
  status.rows = report.rows();
  status.expert_lookups = report.loans().lookups();
  status.expert_hits = report.loans().hits();
  status.expert_uploads = report.loans().uploads();
  status.streamed_bytes = report.loans().streamed_bytes();
  status.busy_seconds = absl::ToDoubleSeconds(absl::Nanoseconds(
      report.busy_nanoseconds() + report.encoding_nanoseconds()));
  if (Window& window = windows_[worker];
      now - window.start >= kShortestWindow) {
    status.busy_fraction =
        std::clamp((status.busy_seconds - window.busy_seconds) /
                       absl::ToDoubleSeconds(now - window.start),
                   0.0, 1.0);
    window = {now, status.busy_seconds};
  }
  for (const internal::SeatReport& seat : report.seats()) {
    if (seat.stage() >= 0 && seat.stage() < plan_.stages_size() &&
        plan_.stages(seat.stage()).members(0).worker() == worker) {
      leaders_[seat.stage()] = seat;
    }
  }
}

std::vector<LinkStatus> Reports::hops() const {
  std::vector<LinkStatus> hops;
  for (int stage = 0; stage < plan_.stages_size(); ++stage) {
    std::vector<int> members;
    for (const internal::StageMember& member : plan_.stages(stage).members()) {
      members.push_back(member.worker());
      if (stage == 0) continue;
      const int sender = plan_.stages(stage - 1).members(0).worker();
      hops.push_back(HopOf("activations", {sender, member.worker()},
                           leaders_[stage - 1], 1));
    }
    if (members.size() == 1) continue;
    hops.push_back(HopOf("sums", std::move(members), leaders_[stage],
                         leaders_[stage].sums_per_step()));
  }
  return hops;
}

LinkStatus Reports::HopOf(std::string cargo, std::vector<int> workers,
                          const internal::SeatReport& sender,
                          int per_step) const {
  const bool across_hosts = std::ranges::any_of(workers, [&](int worker) {
    return plan_.workers(worker).machine() !=
           plan_.workers(workers.front()).machine();
  });
  LinkStatus hop = {std::move(cargo), std::move(workers),
                    across_hosts ? "grpc" : "shm"};
  for (const LinkStatus& link : links_) {
    if (link.cargo == hop.cargo && link.workers == hop.workers) hop = link;
  }
  hop.messages = sender.steps() * per_step;
  hop.bytes = sender.rows() * per_step * plan_.width() * int64_t{sizeof(float)};
  return hop;
}

}  // namespace motley

#include <algorithm>
#include <iterator>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/planner.h"
#include "kernels/operands.h"

namespace motley {
namespace {

std::string DescribeDevice(const internal::WorkerPlan& worker) {
  if (worker.has_cuda()) {
    const internal::Card& card = worker.cuda().card();
    return absl::StrFormat("%s (sm_%d, %s free)", card.name(), card.sm(),
                           FormatBytes(card.free_bytes()));
  }
  const internal::CpuDevice& cpu = worker.cpu();
  return absl::StrFormat("%d thread%s%s", cpu.threads(),
                         cpu.threads() == 1 ? "" : "s",
                         cpu.takes_turns() ? " in turn" : "");
}

absl::string_view DescribePart(internal::WorkerPlan::Part part) {
  if (part == internal::WorkerPlan::TENSORS) return "a part of ";
  if (part == internal::WorkerPlan::PROMPTS) return "long prompts' experts of ";
  return part == internal::WorkerPlan::EXPERTS ? "experts of " : "";
}

void DescribeLoans(const internal::Plan& plan,
                   std::vector<std::string>& lines) {
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.cached_experts() == 0) continue;
    lines.push_back(absl::StrFormat("Expert cache: %d experts on %s",
                                    worker.cached_experts(), worker.name()));
  }
  for (const internal::Stage& stage : plan.stages()) {
    for (const internal::StageMember& member : stage.members()) {
      const auto layers = std::ranges::count_if(
          member.layers(), &internal::LayerShare::streamed);
      if (layers == 0) continue;
      const internal::WorkerPlan& worker = plan.workers(member.worker());
      lines.push_back(absl::StrFormat(
          "Steps of %d to %d tokens stream the experts of layers %d-%d through "
          "%s (%s/s)",
          stage.stream_rows(), plan.capacity().step_rows(),
          stage.layers().begin(), stage.layers().begin() + layers - 1,
          worker.name(),
          FormatBytes(worker.cuda().card().link_bytes_per_second())));
    }
  }
}

}  // namespace

std::string DescribeWork(const internal::WorkerPlan& worker) {
  if (worker.part() == internal::WorkerPlan::IMAGES) return "images";
  return absl::StrFormat("%slayers %d-%d", DescribePart(worker.part()),
                         worker.layers().begin(), worker.layers().end() - 1);
}

std::string DescribeContext(const internal::Plan& plan) {
  const internal::Capacity& capacity = plan.capacity();
  std::string text = absl::StrFormat(
      "Context: %d tokens a request, %d in all; %d at once; steps of up to %d",
      capacity.sequence_tokens(), capacity.pages() * kPageTokens,
      capacity.slots(), capacity.step_rows());
  int64_t spill_bytes = 0;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    spill_bytes += worker.budget().spill_bytes();
  }
  if (spill_bytes > 0) {
    absl::StrAppendFormat(&text, "; up to %s of RAM for idle conversations",
                          FormatBytes(spill_bytes));
  }
  return text;
}

std::vector<std::string> DescribeExtras(const internal::Plan& plan) {
  const internal::Capacity& capacity = plan.capacity();
  std::vector<std::string> lines;
  DescribeLoans(plan, lines);
  if (capacity.draft_rows() > 0) {
    lines.push_back(absl::StrFormat(
        "Drafts: up to %d a step, from %s", capacity.draft_rows(),
        plan.drafting() == internal::Plan::MTP ? "the model's MTP block"
                                               : "repeats in the text"));
  }
  if (plan.has_encoder()) {
    const internal::Encoder& encoder = plan.encoder();
    lines.push_back(absl::StrFormat(
        "Images: up to %d tokens each, encoded on %s in %s",
        encoder.max_tokens(), plan.workers(encoder.worker()).name(),
        FormatBytes(DeviceBytes(encoder.budget()))));
  }
  return lines;
}

std::vector<std::string> DescribePlan(const internal::Plan& plan) {
  std::vector<std::string> lines = {DescribeContext(plan)};
  for (int index = 0; index < plan.workers_size(); ++index) {
    const internal::WorkerPlan& worker = plan.workers(index);
    const internal::Budget& budget = worker.budget();
    // A card's line counts only what is on the card.
    const int64_t other_bytes =
        budget.cache_bytes() + budget.scratch_bytes() +
        (worker.has_cpu() ? budget.checkpoint_bytes() : 0);
    lines.push_back(absl::StrFormat(
        "Worker %d: %s, %s; %s; %s of weights, %s of cache and "
        "scratch",
        index, worker.name(), DescribeDevice(worker), DescribeWork(worker),
        FormatBytes(budget.weight_bytes()), FormatBytes(other_bytes)));
  }
  std::ranges::move(DescribeExtras(plan), std::back_inserter(lines));
  return lines;
}

std::vector<std::string> DescribeForecast(const Planned& planned) {
  const Forecast& forecast = planned.forecast;
  std::vector<std::string> lines;
  if (!planned.idle_cards.empty()) {
    lines.push_back(absl::StrCat("Left out, for no gain in speed: ",
                                 absl::StrJoin(planned.idle_cards, ", ")));
  }
  absl::string_view basis = "an estimate from the CPU's measured rates";
  if (forecast.on_cards) {
    basis = "an estimate, not a measurement";
  } else if (forecast.origin != RateOrigin::kMeasured) {
    basis = "an estimate; `motley topology --measure` improves it";
  }
  lines.push_back(absl::StrFormat(
      "Predicted: prefill %.1f tokens/s, decode %.1f tokens/s%s (%s)",
      forecast.prefill.tokens_per_second(), forecast.decode.tokens_per_second(),
      planned.plan.capacity().draft_rows() > 0 ? " before drafts" : "", basis));
  return lines;
}

}  // namespace motley

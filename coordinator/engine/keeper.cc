#include "coordinator/engine/keeper.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/engine/leave_out.h"
#include "glog/logging.h"

namespace motley {
namespace {

using Symptom = Fault::Symptom;

// After so many in a row that no device can be blamed for, requests no longer
// wait for the next.
constexpr int kMostBarrenEpochs = 3;

// A request can crash a worker, exhaust its memory or make it loop, but cannot
// stop a process or cut a cable.
Scheduler::Blame BlameFor(const Fault& fault) {
  const bool may_be_a_request =
      !fault.in_encoder && fault.symptom != Symptom::kNone &&
      fault.symptom != Symptom::kSilent && fault.symptom != Symptom::kNetwork;
  return may_be_a_request ? Scheduler::Blame::kStepsInFlight
                          : Scheduler::Blame::kNobody;
}

std::string Describe(absl::Span<const Absence> absences) {
  std::string text;
  for (const Absence& absence : absences) {
    absl::StrAppend(&text, text.empty() ? "" : " ", "Left out is ",
                    absence.component.name, ". ", absence.reason);
  }
  return text;
}

bool Uses(const internal::Plan& plan, const Component& host) {
  return std::ranges::count(plan.workers(), host.machine,
                            &internal::WorkerPlan::machine) > 0;
}

}  // namespace

Keeper::Keeper(Deployer deployer, std::unique_ptr<Deployment> first,
               Dispatcher& dispatcher)
    : deployer_(std::move(deployer)),
      patience_(deployer_.patience()),
      deployment_(std::move(first)),
      dispatcher_(dispatcher),
      ledger_(patience_.hang),
      thread_([this] { Run(); }) {}

Keeper::~Keeper() {
  if (deployer_.traces()) dispatcher_.RefreshStatus();  // For the last steps.
  dispatcher_.FailForGood(
      absl::UnavailableError("The server is shutting down."));
}

// A card that has just been reset needs a moment, so the pauses grow.
void Keeper::Run() {
  while (dispatcher_.Pause(patience_.tick() * std::min(barren_epochs_, 4))) {
    if (Prepare()) {
      RunEpoch();
    } else {
      dispatcher_.Pause(patience_.tick());
    }
  }
}

bool Keeper::Prepare() {
  if (refuses_) ReadmitWhatIsBack();
  if (deployer_.roster() != nullptr) AwaitHosts();
  if (deployment_ != nullptr && deployment_->plan().has_encoder()) {
    if (const absl::Status file = deployer_.CheckEncoderFile(); !file.ok()) {
      ledger_.LeaveOut({TheEncoder(), std::string(file.message())},
                       absl::Now());
    }
  }
  if (!IsWanted()) return false;
  // Even with the same devices, memory that was short may have become free.
  if (ledger_.revision() != planned_revision_ ||
      (deployment_ == nullptr && absl::Now() >= next_plan_)) {
    Redeploy();
  }
  const absl::Status files = deployer_.CheckFiles(
      deployment_ != nullptr ? deployment_->plan() : internal::Plan());
  if (!files.ok()) dispatcher_.FailForGood(files);
  return files.ok() && deployment_ != nullptr;
}

// Requests wait for a host of the plan as long as for a worker that is silent.
void Keeper::AwaitHosts() {
  const auto is_needed = [&](const Absence& host) {
    return deployment_ != nullptr && Uses(deployment_->plan(), host.component);
  };
  const absl::Time deadline = absl::Now() + patience_.hang;
  do {
    departures_ = deployer_.roster()->CountDepartures();
    if (std::ranges::none_of(deployer_.MissingHosts(), is_needed)) return;
  } while (absl::Now() < deadline && dispatcher_.Pause(patience_.tick()));
  for (Absence& host : deployer_.MissingHosts()) {
    ledger_.LeaveOut(std::move(host), absl::Now());
  }
}

void Keeper::Redeploy() {
  deployment_.reset();
  for (Absence& card : deployer_.LookAtCards(ledger_.absences())) {
    ledger_.LeaveOut(std::move(card), absl::Now());
  }
  for (Absence& host : deployer_.MissingHosts()) {
    ledger_.LeaveOut(std::move(host), absl::Now());
  }
  auto deployment = PlanOnTheRest();
  if (!deployment.ok() && ledger_.PutUpWithFlaky()) {
    LOG(WARNING) << "The rest cannot serve, so what works at times stays in.";
    return Redeploy();
  }
  planned_revision_ = ledger_.revision();
  Publish();
  if (!deployment.ok()) return GoWithoutService(deployment.status());
  deployment_ = *std::move(deployment);
  plan_wait_ = absl::ZeroDuration();
  dispatcher_.Adopt(*deployment_);
}

// Text alone is better than no service.
absl::StatusOr<std::unique_ptr<Deployment>> Keeper::PlanOnTheRest() {
  std::vector<Absence> absences = ledger_.absences();
  LOG(WARNING) << "Planning again. "
               << (absences.empty() ? "Nothing is left out."
                                    : Describe(absences));
  auto whole = deployer_.DeployAgain(absences);
  if (!absl::IsResourceExhausted(whole.status()) ||
      !deployer_.model_info().images.ok() ||
      std::ranges::count(absences, TheEncoder(), &Absence::component) > 0) {
    return whole;
  }
  const Absence encoder = {TheEncoder(), std::string(whole.status().message())};
  absences.push_back(encoder);
  auto blind = deployer_.DeployAgain(absences);
  if (blind.ok()) {
    LOG(WARNING) << "Only text fits. " << Describe({encoder});
    ledger_.LeaveOut(encoder, absl::Now());
  }
  return blind;
}

void Keeper::GoWithoutService(const absl::Status& no_plan) {
  const std::string why =
      absl::StrCat("The devices that work cannot hold the model. ",
                   Describe(ledger_.absences()), " ", no_plan.message());
  if (!has_served_ && deployer_.MissingHosts().empty()) {
    return dispatcher_.FailForGood(absl::UnavailableError(why));
  }
  refuses_ = true;
  plan_wait_ =
      std::clamp(2 * plan_wait_, patience_.hang / 8, 4 * patience_.hang);
  next_plan_ = absl::Now() + plan_wait_;
  dispatcher_.Refuse(why + " The server keeps trying.");
}

void Keeper::RunEpoch() {
  absl::StatusOr<std::unique_ptr<Pipeline>> started =
      Pipeline::Start(deployment_->setup, dispatcher_.epoch());
  if (!started.ok()) {
    const bool by_network = absl::IsUnavailable(started.status());
    return Judge({.fault = {started.status(),
                            by_network ? Symptom::kNetwork : Symptom::kOther}});
  }
  Pipeline& pipeline = **started;
  dispatcher_.Attach(pipeline);
  const bool is_to_judge = JoinPeers(pipeline);
  Epoch epoch = {.loaded = pipeline.Load().ok()};
  const absl::Time opened = absl::Now();
  if (epoch.loaded) Serve(pipeline);
  const bool lasted = absl::Now() - opened > patience_.hang;

  epoch.fault = pipeline.fault();
  const Dispatcher::Ending ending = dispatcher_.Detach(BlameFor(epoch.fault));
  epoch.worked = ending.had_result || (lasted && !ending.had_step_in_flight);
  epoch.convicted_a_request = ending.convicted_a_request;
  started->reset();
  if (is_to_judge) Judge(epoch);
}

// If they cannot be joined, it fails the pipeline. Returns false if a link is
// to blame for that, which the next workers then avoid.
bool Keeper::JoinPeers(Pipeline& pipeline) {
  PeerLinks& links = deployment_->peer_links;
  PeerLinks untried = links;
  const absl::Status status = pipeline.JoinPeers(links);
  if (status.ok()) {
    links.Log();
    return true;
  }
  pipeline.Fail({status});
  const bool is_avoidable = absl::IsAborted(status);
  if (pipeline.fault().symptom == Symptom::kNetwork || !IsWanted() ||
      HasAHostLeft() || (has_served_ && !is_avoidable)) {
    links = std::move(untried);
    return true;
  }
  if (is_avoidable) {
    LOG(WARNING) << status.message()
                 << " The workers are starting again without that link.";
  } else {
    dispatcher_.FailForGood(status);
  }
  return false;
}

// Returns when the pipeline has failed, or the plan is to change.
void Keeper::Serve(Pipeline& pipeline) {
  const internal::Plan& plan = deployment_->plan();
  has_served_ = true;
  refuses_ = false;
  dispatcher_.Open();
  const std::jthread pump([&] { dispatcher_.Pump(pipeline, plan); });
  while (!pipeline.AwaitFailure(patience_.tick())) {
    for (const Dispatcher::Nan& nan : dispatcher_.TakeNans()) {
      if (nan.workers.size() > 1) continue;
      ledger_.NoteNan(DeviceOf(plan.workers(nan.workers.front())), nan.message,
                      absl::Now());
    }
    if (dispatcher_.HasBeenQuietFor(patience_.hang / 4)) ReadmitWhatIsBack();
    if (ledger_.revision() != planned_revision_) {
      pipeline.Refresh();
      pipeline.Stop();
    }
  }
}

void Keeper::ReadmitWhatIsBack() {
  for (const Component& component : ledger_.Due(!refuses_, absl::Now())) {
    if (!deployer_.IsThere(component)) {
      ledger_.Postpone(component, absl::Now());
    } else if (refuses_ || dispatcher_.HasBeenQuietFor({})) {
      LOG(INFO) << "Trying " << component.name << " again.";
      ledger_.Readmit(component, absl::Now());
    }
  }
}

void Keeper::Judge(const Epoch& epoch) {
  const Fault& fault = epoch.fault;
  if (epoch.worked) {
    ledger_.NoteWork();
    barren_epochs_ = 0;
  }
  if (fault.symptom == Symptom::kNone || !IsWanted()) return;
  if (!epoch.worked) ++barren_epochs_;
  if (CanNeverWork(fault) && !HasAHostLeft()) {
    return dispatcher_.FailForGood(fault.reason);
  }
  LOG(ERROR) << fault.reason.message() << " The workers are starting again.";
  ++restarts_;
  Publish();
  if (const std::optional<Trace>& trace = deployment_->setup.trace) {
    trace->AddMark(fault.reason.message());
  }

  if (HasAHostLeft() || BlameNccl(epoch)) return;
  if (fault.worker) return BlameWorker(epoch);
  if (barren_epochs_ < kMostBarrenEpochs) return;
  refuses_ = true;
  dispatcher_.Refuse(
      absl::StrCat(fault.reason.message(), " The server keeps trying."));
}

// A first load may fail for the file, a flag, the build or the network. If a
// card refuses it, that is more likely the card.
bool Keeper::CanNeverWork(const Fault& fault) const {
  if (has_served_) return false;
  if (!fault.worker) return true;
  return fault.symptom == Symptom::kRefused &&
         (deployment_->plan().workers(*fault.worker).has_cpu() ||
          absl::IsFailedPrecondition(fault.reason));
}

// Whether the next workers do without it, and no device need be blamed yet.
bool Keeper::BlameNccl(const Epoch& epoch) {
  const Fault& fault = epoch.fault;
  PeerLinks& links = deployment_->peer_links;
  const bool is_stuck = epoch.loaded && fault.symptom == Symptom::kStuck;
  if (fault.in_encoder || !(fault.worker || is_stuck) ||
      !links.Suspects(fault.worker)) {
    return false;
  }
  if (is_stuck) {
    links.NoteStall(fault.reason);
  } else if (epoch.loaded) {
    links.NoteDeath(fault.reason);
    return false;
  } else {
    links.NoteFailureToLoad(fault.reason);
  }
  LOG(WARNING) << "The workers are starting again without NCCL.";
  return true;
}

void Keeper::BlameWorker(const Epoch& epoch) {
  const Fault& fault = epoch.fault;
  const internal::WorkerPlan& worker =
      deployment_->plan().workers(*fault.worker);
  const Component culprit = fault.in_encoder ? TheEncoder() : DeviceOf(worker);
  const std::string reason(fault.reason.message());
  if (fault.in_encoder && !epoch.loaded && fault.symptom == Symptom::kRefused) {
    ledger_.LeaveOut({culprit, reason}, absl::Now());
  } else if (epoch.convicted_a_request) {
    LOG(ERROR) << "One request has made the workers fail again and again, and "
                  "was given up.";
    ledger_.NoteGuiltyRequest(culprit, absl::Now());
  } else {
    ledger_.NoteFault(culprit, reason, /*barren=*/!epoch.worked, absl::Now());
  }
  // Another program may have taken memory since the plan was made.
  if (worker.has_cuda() && absl::IsResourceExhausted(fault.reason)) {
    planned_revision_.reset();
  }
}

// In this epoch. It waits for a host that has just fallen silent.
bool Keeper::HasAHostLeft() {
  Roster* roster = deployer_.roster();
  return roster != nullptr && roster->CountDepartures() != departures_;
}

void Keeper::Publish() {
  std::vector<LeftOut> left_out;
  for (const Absence& absence : ledger_.absences()) {
    left_out.push_back({absence.component.name, absence.reason});
  }
  dispatcher_.SetHistory(restarts_, std::move(left_out));
}

}  // namespace motley

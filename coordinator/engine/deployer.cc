#include "coordinator/engine/deployer.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iterator>
#include <numeric>
#include <thread>
#include <utility>

#include "base/status.h"
#include "coordinator/engine/leave_out.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/wanted_model.h"
#include "coordinator/supervisor/card_probe.h"
#include "coordinator/supervisor/launch.h"
#include "coordinator/supervisor/worker_programs.h"
#include "glog/logging.h"
#include "topology/sources.h"

namespace motley {
namespace {

absl::Status WhyNoImages(absl::Span<const Absence> absences) {
  const auto absence =
      std::ranges::find(absences, TheEncoder(), &Absence::component);
  if (absence != absences.end()) {
    return absl::UnavailableError(absl::StrCat(
        "Images are off until their encoder works again. ", absence->reason));
  }
  return absl::InvalidArgumentError(
      "Images are off, since RAM is too short for their encoder. Start the "
      "server with --mmproj FILE to keep it.");
}

void Log(const Planned& planned) {
  for (const std::string& notice : planned.notices) LOG(WARNING) << notice;
  for (const std::string& line : DescribePlan(planned.plan)) LOG(INFO) << line;
  for (const std::string& line : DescribeForecast(planned)) LOG(INFO) << line;
  LOG_IF(INFO, planned.plan.has_encoder())
      << "Image encoder: " << planned.plan.encoder().path();
}

}  // namespace

EngineInfo InfoOf(const GgufFile& file, const ModelSpec& model,
                  absl::StatusOr<ImageRules> images) {
  EngineInfo info = {.architecture = model.architecture,
                     .layers = model.layers(),
                     .width = model.width(),
                     .vocabulary = model.vocabulary(),
                     .trained_context = model.trained_context,
                     .request_context = model.trained_context,
                     .images = std::move(images)};
  for (const GgufTensor& tensor : file.tensors()) {
    info.parameters += std::reduce(tensor.shape.begin(), tensor.shape.end(),
                                   int64_t{1}, std::multiplies());
    info.weight_bytes += std::ssize(tensor.data);
  }
  return info;
}

absl::StatusOr<Deployer> Deployer::For(const GgufFile& file,
                                       const PlanOptions& options,
                                       Roster* roster) {
  std::vector<std::string> notices;
  absl::StatusOr<ImageRules> images;
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices, &images));
  for (const std::string& notice : notices) LOG(WARNING) << notice;

  Deployer own;
  own.options_ = options;
  ASSIGN_OR_RETURN(own.patience_, Patience::FromEnvironment());
  if (!options.trace_path.empty()) {
    const std::string name = std::filesystem::path(file.path()).filename();
    ASSIGN_OR_RETURN(own.trace_, Trace::Open(options.trace_path, name));
  }
  own.roster_ = roster;
  own.offers_ = {
      OfferOf(ThisTopology(),
              MayUseCards(options) ? ProbeCards() : internal::CardList(),
              options.threads)};
  if (roster != nullptr) {
    std::ranges::copy(roster->offers(), std::back_inserter(own.offers_));
  }
  own.info_ = InfoOf(file, model, std::move(images));
  own.encoder_ = model.encoder;
  for (const std::string& path : file.part_paths()) {
    own.model_files_.emplace_back(path);
  }
  if (model.encoder) own.encoder_file_.emplace_back(model.encoder->path);
  own.programs_ = StampWorkerPrograms();
  return own;
}

absl::StatusOr<std::unique_ptr<Deployment>> Deployer::DeployAgain(
    absl::Span<const Absence> absences) {
  options_.neighbours.clear();  // They are not asked to make room twice.
  RETURN_IF_ERROR(CheckUnchanged(model_files_));
  ASSIGN_OR_RETURN(const GgufFile file,
                   GgufFile::Open(model_files_.front().path()));
  return Deploy(file, absences);
}

absl::StatusOr<std::unique_ptr<Deployment>> Deployer::Deploy(
    const GgufFile& file, absl::Span<const Absence> absences) {
  PlanOptions blind = options_;
  blind.encoder_path = "";  // It was looked for once, and stays the same.
  std::vector<std::string> said_before;
  ASSIGN_OR_RETURN(ModelSpec model, ReadWantedModel(file, blind, said_before));
  model.encoder = encoder_;
  ASSIGN_OR_RETURN(Planned planned, MakePlanWithout(absences, std::move(model),
                                                    offers_, options_));
  planned.plan.set_model_path(file.path());
  Log(planned);

  const internal::Plan& plan = planned.plan;
  const bool may_lack_nccl = !absences.empty() && options_.transport == "nccl";
  ASSIGN_OR_RETURN(
      PeerLinks peer_links,
      PeerLinks::For(plan, may_lack_nccl ? "auto" : options_.transport,
                     roster_ != nullptr && roster_->has_tls()));
  Pipeline::Setup setup = {.plan = plan,
                           .machines = roster_,
                           .trace = trace_,
                           .patience = patience_};
  for (const Offer& offer : offers_) {
    setup.machine_bytes.push_back(offer.machine.memory_bytes);
  }
  for (const internal::WorkerPlan& worker : plan.workers()) {
    FileDescriptor& memory = setup.checkpoints.emplace_back();
    if (worker.machine() != 0) continue;
    ASSIGN_OR_RETURN(memory, CreateCheckpointMemory(worker));
  }

  EngineInfo info = info_;
  info.slots = plan.capacity().slots();
  info.cache_tokens = plan.capacity().pages() * kPageTokens;
  info.request_context = plan.capacity().sequence_tokens();
  info.memory = MemoryOf(plan);
  if (encoder_ && !plan.has_encoder()) info.images = WhyNoImages(absences);
  return std::make_unique<Deployment>(
      Deployment{std::move(info), std::move(setup), std::move(peer_links),
                 options_.max_queue});
}

std::vector<Absence> Deployer::LookAtCards(absl::Span<const Absence> known) {
  Offer& here = offers_.front();
  std::vector<internal::Card> seen(here.cards.cards().begin(),
                                   here.cards.cards().end());
  // At once, since each may hang for a minute.
  std::vector<std::jthread> threads;
  for (internal::Card& card : seen) {
    if (card.problem().empty() &&
        std::ranges::count(known, CardOf(here, 0, card), &Absence::component) ==
            0) {
      threads.emplace_back([&card] { card = ProbeAgain(card); });
    }
  }
  threads.clear();

  std::vector<Absence> gone;
  for (const internal::Card& card : seen) {
    internal::Card& own = *here.cards.mutable_cards(card.index());
    if (card.problem().empty()) {
      own.set_free_bytes(card.free_bytes());
    } else if (own.problem().empty()) {
      gone.push_back({CardOf(here, 0, card), card.problem()});
    }
  }
  return gone;
}

std::vector<Absence> Deployer::MissingHosts() const {
  std::vector<Absence> missing;
  for (int machine = 1; machine < std::ssize(offers_); ++machine) {
    if (roster_->IsPresent(machine)) continue;
    missing.push_back({HostOf(offers_[machine], machine),
                       "It has left, and has not joined again."});
  }
  return missing;
}

bool Deployer::IsThere(const Component& component) const {
  if (component.machine != 0) return roster_->IsPresent(component.machine);
  if (component == TheEncoder()) return CheckEncoderFile().ok();
  const Offer& here = offers_.front();
  return std::ranges::all_of(here.cards.cards(), [&](const auto& card) {
    return component != CardOf(here, 0, card) ||
           ProbeAgain(card).problem().empty();
  });
}

absl::Status Deployer::CheckFiles(const internal::Plan& plan) const {
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.machine() != 0) continue;
    RETURN_IF_ERROR(CheckUnchanged({programs_[worker.has_cuda() ? 1 : 0]}));
  }
  return CheckUnchanged(model_files_);
}

}  // namespace motley

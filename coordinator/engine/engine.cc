#include "coordinator/engine/engine.h"

#include <utility>

#include "base/status.h"
#include "coordinator/engine/deployer.h"
#include "coordinator/engine/dispatcher.h"
#include "coordinator/engine/keeper.h"
#include "coordinator/engine/pipeline_engine.h"
#include "coordinator/planner/wanted_model.h"

namespace motley {
namespace {

class PipelineEngine final : public Dispatcher {
 public:
  PipelineEngine(Deployer deployer, std::unique_ptr<Deployment> first)
      : Dispatcher(*first, deployer.model_info().images.value_or(ImageRules())),
        keeper_(std::move(deployer), std::move(first), *this) {}

 private:
  Keeper keeper_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(
    const GgufFile& file, const PlanOptions& options) {
  return StartPipelineEngine(file, options, /*roster=*/nullptr);
}

absl::StatusOr<std::unique_ptr<Engine>> StartPipelineEngine(
    const GgufFile& file, const PlanOptions& options, Roster* roster) {
  ASSIGN_OR_RETURN(Deployer deployer, Deployer::For(file, options, roster));
  ASSIGN_OR_RETURN(std::unique_ptr<Deployment> first, deployer.Deploy(file));
  return std::make_unique<PipelineEngine>(std::move(deployer),
                                          std::move(first));
}

absl::StatusOr<EngineInfo> InfoBeforePlan(const GgufFile& file,
                                          const PlanOptions& options) {
  std::vector<std::string> notices;  // They are logged with the plan.
  absl::StatusOr<ImageRules> images;
  ASSIGN_OR_RETURN(const ModelSpec model,
                   ReadWantedModel(file, options, notices, &images));
  return InfoOf(file, model, std::move(images));
}

}  // namespace motley

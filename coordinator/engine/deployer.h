#ifndef MOTLEY_COORDINATOR_ENGINE_DEPLOYER_H_
#define MOTLEY_COORDINATOR_ENGINE_DEPLOYER_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/file_stamp.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/ledger.h"
#include "coordinator/hosts/roster.h"
#include "coordinator/supervisor/pipeline.h"
#include "model/architectures/model_spec.h"

namespace motley {

// A plan, and all that lasts as long as it does.
struct Deployment {
  const internal::Plan& plan() const { return setup.plan; }

  EngineInfo info;
  Pipeline::Setup setup;
  PeerLinks peer_links;
  int max_queue = 0;
};

// Plans one model: at first, and again when its devices come and go. One thread
// at a time may call.
class Deployer {
 public:
  // Checks the model and looks for cards. `file` is not used afterwards.
  // `roster` is null, or has settled and outlives the result.
  static absl::StatusOr<Deployer> For(const GgufFile& file,
                                      const PlanOptions& options,
                                      Roster* roster);

  // What no plan has a say in. Its images are those of the encoder.
  const EngineInfo& model_info() const { return info_; }
  const Patience& patience() const { return patience_; }
  bool traces() const { return trace_.has_value(); }
  Roster* roster() const { return roster_; }

  // Makes a plan, and logs it with its notices. It takes the memory that was
  // free when the cards were last looked at.
  absl::StatusOr<std::unique_ptr<Deployment>> Deploy(
      const GgufFile& file, absl::Span<const Absence> absences = {});
  // The same, from the file that For() was given.
  absl::StatusOr<std::unique_ptr<Deployment>> DeployAgain(
      absl::Span<const Absence> absences);

  // Looks at this machine's cards again, but not at those that are `known` to
  // be absent, and returns those that are gone. It can take seconds.
  std::vector<Absence> LookAtCards(absl::Span<const Absence> known);
  std::vector<Absence> MissingHosts() const;
  // Whether it is worth a try, as far as can be told without one.
  bool IsThere(const Component& component) const;

  // Fails if the model, or a program that `plan` runs, has been replaced. New
  // workers would no longer match the plan, the tokenizer or this build.
  absl::Status CheckFiles(const internal::Plan& plan) const;
  absl::Status CheckEncoderFile() const {
    return CheckUnchanged(encoder_file_);
  }

 private:
  Deployer() = default;

  PlanOptions options_;
  Patience patience_;
  std::optional<Trace> trace_;
  Roster* roster_ = nullptr;
  std::vector<Offer> offers_;
  EngineInfo info_;
  std::optional<EncoderNeeds> encoder_;
  std::vector<FileStamp> model_files_;
  std::vector<FileStamp> encoder_file_;  // At most one.
  std::vector<FileStamp> programs_;      // Of StampWorkerPrograms().
};

// What the file says of a model. It has no slots and no cache.
EngineInfo InfoOf(const GgufFile& file, const ModelSpec& model,
                  absl::StatusOr<ImageRules> images);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_DEPLOYER_H_

#ifndef MOTLEY_COORDINATOR_ENGINE_KEEPER_H_
#define MOTLEY_COORDINATOR_ENGINE_KEEPER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "coordinator/engine/deployer.h"
#include "coordinator/engine/dispatcher.h"
#include "coordinator/engine/ledger.h"

namespace motley {

// Keeps a dispatcher supplied with workers, on a thread of its own. It starts
// them, finds out what is to blame when they fail, plans again without what
// keeps failing, and goes back when that works again. See docs/recovery.md.
class Keeper {
 public:
  // `dispatcher` was made for `first`, and must outlive the keeper.
  Keeper(Deployer deployer, std::unique_ptr<Deployment> first,
         Dispatcher& dispatcher);

  // Fails the dispatcher for good, and stops the workers.
  ~Keeper();

 private:
  // How an epoch went.
  struct Epoch {
    Fault fault;
    bool loaded = false;
    bool worked = false;  // It finished a step, or was idle for a good while.
    bool convicted_a_request = false;
  };

  void Run();
  bool IsWanted() const { return dispatcher_.Pause(absl::ZeroDuration()); }

  // --- Before an epoch. Returns whether one can begin. ---
  bool Prepare();
  void AwaitHosts();
  void Redeploy();
  absl::StatusOr<std::unique_ptr<Deployment>> PlanOnTheRest();
  void GoWithoutService(const absl::Status& no_plan);

  // --- During it. ---
  void RunEpoch();
  bool JoinPeers(Pipeline& pipeline);
  void Serve(Pipeline& pipeline);
  void ReadmitWhatIsBack();

  // --- After it. ---
  void Judge(const Epoch& epoch);
  bool CanNeverWork(const Fault& fault) const;
  bool BlameNccl(const Epoch& epoch);
  void BlameWorker(const Epoch& epoch);
  bool HasAHostLeft();
  void Publish();

  Deployer deployer_;
  const Patience patience_;
  std::unique_ptr<Deployment> deployment_;  // Null while nothing fits.
  Dispatcher& dispatcher_;
  Ledger ledger_;
  // The ledger's when the plan was made. Unset, a new plan is due anyway.
  std::optional<int64_t> planned_revision_ = 0;
  // While nothing fits, plans are tried ever more rarely.
  absl::Duration plan_wait_;
  absl::Time next_plan_;
  int64_t departures_ = 0;  // The roster's, when the epoch began.
  int64_t restarts_ = 0;
  int barren_epochs_ = 0;  // In a row.
  bool has_served_ = false;
  bool refuses_ = false;  // Whether the dispatcher was told to.

  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_KEEPER_H_

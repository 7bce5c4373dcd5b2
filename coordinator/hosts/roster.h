#ifndef MOTLEY_COORDINATOR_HOSTS_ROSTER_H_
#define MOTLEY_COORDINATOR_HOSTS_ROSTER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/hosts/host_options.h"
#include "coordinator/planner/offer.h"
#include "coordinator/supervisor/other_machines.h"
#include "model/gguf/gguf_file.h"

namespace motley {

// The coordinator's port for agents, and who has joined there. Any thread may
// call.
class Roster : public OtherMachines {
 public:
  // `model` is not used afterwards.
  static absl::StatusOr<std::unique_ptr<Roster>> Start(
      const RosterOptions& options, const GgufFile& model);

  // Returns whether all expected agents are there. From then on the places are
  // theirs: one that leaves can only be replaced by one with its name and
  // cards.
  virtual bool Settle() = 0;

  // Once settled: the machines, by name. The first has the number 1.
  virtual std::vector<Offer> offers() const = 0;

  virtual bool has_tls() const = 0;

  // A sentence on who is missing, or nothing.
  virtual std::string Waiting() const = 0;

  // Once settled: whether that machine's agent is joined.
  virtual bool IsPresent(int machine) const = 0;

  // How often an agent has left so far. It asks each first, so one that has
  // just fallen silent counts too, after a wait.
  virtual int64_t CountDepartures() = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_ROSTER_H_

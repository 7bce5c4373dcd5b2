// The rates that `motley topology --measure` has found. A profile is the
// measured Topology itself, so each figure lies beside the facts that it
// depends on, and is used only while those still hold.

#ifndef MOTLEY_TOPOLOGY_PROFILE_H_
#define MOTLEY_TOPOLOGY_PROFILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "topology/topology.h"

namespace motley {

// $MOTLEY_PROFILE, or else motley/profile.json in the user's cache folder.
absl::StatusOr<std::string> ProfilePath();

// Replaces the stored profile.
absl::Status StoreProfile(const Topology& measured);

// Copies measured rates to the devices that are still what and where they were.
void ApplyProfile(const Topology& profile, Topology& topology);

// The same with the stored one, if any. If it cannot be read, a note says why.
void ApplyStoredProfile(Topology& topology);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_PROFILE_H_

#ifndef MOTLEY_COORDINATOR_SCHEDULER_STEP_MASKS_H_
#define MOTLEY_COORDINATOR_SCHEDULER_STEP_MASKS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "coordinator/scheduler/token_constraint.h"
#include "transport/packed_mask.h"

namespace motley {

// A mask for the next token and one after each of `drafts`, of which it drops
// the first that is not allowed and all later ones. Without a constraint there
// are no masks.
inline std::vector<PackedMask> MasksFor(TokenConstraint* constraint,
                                        int vocabulary,
                                        std::vector<int32_t>& drafts) {
  std::vector<PackedMask> masks;
  if (constraint == nullptr) return masks;
  for (size_t kept = 0; kept <= drafts.size(); ++kept) {
    const std::shared_ptr<const TokenMask> mask =
        constraint->Allowed(absl::MakeConstSpan(drafts).first(kept));
    masks.push_back(mask ? PackMask(*mask, vocabulary) : PackedMask());
    if (mask && kept < drafts.size() && !Allows(*mask, drafts[kept])) {
      drafts.resize(kept);
    }
  }
  return masks;
}

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_STEP_MASKS_H_

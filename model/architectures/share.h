// How several workers divide the same layers.
//
// Each computes some heads, or some hidden columns, from the whole input. Their
// outputs add up to the half layer's, so a layer costs two all-reduces.

#ifndef MOTLEY_MODEL_ARCHITECTURES_SHARE_H_
#define MOTLEY_MODEL_ARCHITECTURES_SHARE_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "base/range.h"
#include "model/architectures/model_spec.h"

namespace motley {

// Any range may be empty.
struct LayerShare {
  bool operator==(const LayerShare&) const = default;
  bool borrows() const { return cached_experts > 0 || streamed; }

  // Attention's query heads: whole groups, or part of one. A delta net's key
  // heads, with the value heads that read them.
  Range heads;
  Range hidden;  // Of the dense feed-forward, or of the shared expert.
  // Of every routed expert. Unlike whole experts, that divides each token's
  // work in the same proportion.
  Range routed_hidden;

  // A card can borrow experts that hosts have: it keeps copies of so many, or
  // computes all of them in long steps. Only one card a layer does each.
  int cached_experts = 0;
  bool streamed = false;
};

// The room in which borrowed experts arrive on a card. See kernels/ferry.h.
struct Ferrying {
  bool operator==(const Ferrying&) const = default;

  int experts_at_once = 0;
  int64_t dock_bytes = 0;  // Enough for one matrix of each, in either layout.
};

struct Share {
  bool operator==(const Share&) const = default;
  int cached_layers() const;
  bool streams() const;
  bool borrows() const { return cached_layers() > 0 || streams(); }

  std::vector<LayerShare> layers;  // One for each of the stage's.
  Range tokens;                    // The head's rows.
  Ferrying ferrying;
};

// What a member of a stage does beside computing its share. The default is that
// of a worker that has a stage to itself.
struct Role {
  bool grouped = false;
  // The leader has all of the layers after so many, and runs them by itself.
  int shared_layers = 0;
  bool leads = true;  // It samples, or passes the stream on.
  // Whether the leader collects the logits, and where this member's go.
  bool splits_head = false;
  int first_token = 0;
};

// Who takes part in a stage.
struct Division {
  // For each worker that takes a part of everything, how large. All above 0.
  std::vector<double> weights;
  // So many more workers take equal parts of the routed experts in the model's
  // first `hosted_layers` layers, and nothing else.
  int expert_hosts = 0;
  int hosted_layers = 0;
};

// Returns a share for each weight, and then one for each expert host. Ranges
// are cut where quantised blocks allow; what rounding gives a worker in one
// layer, it gives up in later ones.
std::vector<Share> Divide(const ModelSpec& model, Range layers,
                          const Division& division);

// The first member leads.
Role RoleOf(absl::Span<const Share> shares, int member);

// The model as one worker sees it: in `layers`, and in the head if they end the
// model, the weights that are not in its share are gone. Borrowed experts keep
// their shape, and are as many as it caches. The last stage's leader has the
// whole drafter.
ModelSpec TakeShare(ModelSpec model, Range layers, const Share& share);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_SHARE_H_

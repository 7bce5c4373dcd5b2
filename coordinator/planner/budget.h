// The memory that a worker takes for a range of layers. For a member of a
// group, `model` is what TakeShare() leaves it.

#ifndef MOTLEY_COORDINATOR_PLANNER_BUDGET_H_
#define MOTLEY_COORDINATOR_PLANNER_BUDGET_H_

#include <cstdint>

#include "base/range.h"
#include "model/architectures/footprint.h"
#include "model/architectures/model_spec.h"
#include "model/architectures/share.h"
#include "motley/internal/plan.pb.h"

namespace motley {

int HeadRowsOf(const internal::Capacity& capacity);

// Of the pages and the recurrent states, before a card rounds them up.
int64_t CacheBytes(const Footprint& footprint,
                   const internal::Capacity& capacity);

internal::Budget CpuBudget(const ModelSpec& model, Range layers,
                           const internal::Capacity& capacity,
                           const Role& role = {});

// Exact to the byte: it counts each allocation that Stage::Load() makes.
internal::Budget CardBudget(const ModelSpec& model, Range layers,
                            const internal::Capacity& capacity,
                            const Role& role = {});

internal::Budget EncoderBudget(const EncoderNeeds& encoder, bool on_card);

// What borrowing experts adds to CardBudget(), which has the cached ones.
int64_t LoanScratchBytes(const Share& share, int experts);

// What a budget takes on the worker's own device.
int64_t DeviceBytes(const internal::Budget& budget);

// What a worker may take of a card: its free memory, less a margin for graphs
// and for the code that CUDA and cuBLAS load only when it is first called. The
// margin is a sixteenth of the card, up to 256 MiB.
int64_t CardRoom(const internal::Card& card);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_BUDGET_H_

// A whole model on one backend against the same on the reference.

#ifndef MOTLEY_WORKER_PROOF_COMPARISON_H_
#define MOTLEY_WORKER_PROOF_COMPARISON_H_

#include <cstdint>
#include <ostream>

#include "absl/status/statusor.h"
#include "model/architectures/model_spec.h"
#include "worker/proof/workbench.h"

namespace motley::proof {

// Both run two prompts in chunks, then decode steps alone and batched, and
// print how far the log-probabilities of the likeliest tokens are from the
// reference's. They return whether that is within the limits.

// Seeded models: dense and hybrid, each in floats and quantised.
absl::StatusOr<bool> CompareBuiltInModels(const BackendMaker& make_backend,
                                          std::ostream& out);

// Holds at most `part_bytes` of weights at once, or one layer if that is more.
absl::StatusOr<bool> CompareModel(const BackendMaker& make_backend,
                                  const ModelSpec& model, int64_t part_bytes,
                                  std::ostream& out);

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_COMPARISON_H_

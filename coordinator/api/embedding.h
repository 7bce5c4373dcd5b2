#ifndef MOTLEY_COORDINATOR_API_EMBEDDING_H_
#define MOTLEY_COORDINATOR_API_EMBEDDING_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/pooling.h"
#include "coordinator/engine/engine.h"

namespace motley {

inline constexpr int kMaxEmbeddingInputs = 2048;

struct EmbeddingRequest {
  std::vector<std::vector<int32_t>> inputs;
  std::optional<Pooling> pooling;  // Unset, the server's.
  std::optional<int> dimensions;   // Keeps only so many of the first values.
  bool normalize = true;           // Scales what is kept to length 1.
};

using Embeddings = std::vector<std::vector<float>>;  // One for each input.

// Call this before tokenizing so many inputs.
absl::Status CheckEmbeddingCount(size_t inputs);

// Checks all inputs, and then passes them to `engine` one by one. Each borrows
// one of `turns` until it has ended, so other requests get in between.
absl::StatusOr<Embeddings> ComputeEmbeddings(const EmbeddingRequest& request,
                                             Pooling pooling, Engine& engine,
                                             Allowance& turns, Wanted wanted);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_EMBEDDING_H_

#ifndef MOTLEY_COORDINATOR_SCHEDULER_TOKEN_CONSTRAINT_H_
#define MOTLEY_COORDINATOR_SCHEDULER_TOKEN_CONSTRAINT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace motley {

// A bit for each token, 32 to a word and the lowest first. Tokens beyond its
// end are not allowed.
using TokenMask = std::vector<uint32_t>;

inline bool Allows(const TokenMask& mask, int32_t token) {
  const size_t word = static_cast<uint32_t>(token) / 32;
  return word < mask.size() && (mask[word] >> token % 32 & 1) != 0;
}

// Says which tokens may come next in one answer. Calls never overlap, but come
// from any thread and hold up every request: they must be quick.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // What may follow the answer so far and then `drafts`, each of which was
  // allowed in its turn. Null allows every token.
  virtual std::shared_ptr<const TokenMask> Allowed(
      absl::Span<const int32_t> drafts) = 0;

  // Adds a token that was allowed to the answer.
  virtual void Accept(int32_t token) = 0;

  // Asked when no token is left to draw. Unless it is OK, the request fails.
  virtual absl::Status status() const { return absl::OkStatus(); }
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_TOKEN_CONSTRAINT_H_

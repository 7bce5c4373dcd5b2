#ifndef MOTLEY_COORDINATOR_SCHEDULER_NGRAM_H_
#define MOTLEY_COORDINATOR_SCHEDULER_NGRAM_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace motley {

// Guesses that `tokens` go on as they did the last time that they ended so, by
// the longest such ending of 3 to 8 tokens. Gives at most `count` guesses, and
// stops before a negative token.
std::vector<int32_t> GuessFromRepeats(absl::Span<const int32_t> tokens,
                                      int count);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_NGRAM_H_

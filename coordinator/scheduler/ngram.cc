#include "coordinator/scheduler/ngram.h"

#include <cstddef>

namespace motley {

std::vector<int32_t> GuessFromRepeats(absl::Span<const int32_t> tokens,
                                      int count) {
  constexpr int kShortest = 3;
  constexpr int kLongest = 8;
  const int size = static_cast<int>(tokens.size());
  int best_length = kShortest - 1;
  int best_end = 0;
  for (int end = size - 1; count > 0 && end > 0 && best_length < kLongest;
       --end) {
    int length = 0;
    while (length < kLongest && length < end &&
           tokens[end - 1 - length] == tokens[size - 1 - length]) {
      ++length;
    }
    if (length <= best_length) continue;
    best_length = length;
    best_end = end;
  }

  std::vector<int32_t> guesses;
  for (int at = best_end; best_end > 0 && std::ssize(guesses) < count; ++at) {
    // A short cycle runs on into its own guesses.
    const int32_t next = at < size ? tokens[at] : guesses[at - size];
    if (next < 0) break;
    guesses.push_back(next);
  }
  return guesses;
}

}  // namespace motley

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_

#include <string>
#include <vector>

namespace motley::grammar {

// It holds any double and any 64-bit integer.
using Exact = long double;  // NOLINT(google-runtime-float)

struct Bound {
  Exact value = 0;
  bool is_upper = false;
  bool is_exclusive = false;
};

// A GBNF expression for JSON numbers within all `bounds`, with at most 19
// digits before the point. Bounded ones have at most 12 after it, and no
// exponent.
std::string NumbersWithin(const std::vector<Bound>& bounds, bool integers);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_

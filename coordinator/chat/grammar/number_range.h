#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_

#include <string>
#include <vector>

namespace motley::grammar {

struct Bound {
  long double value = 0;  // It holds any 64-bit integer.
  bool is_upper = false;
  bool is_exclusive = false;
};

// A GBNF expression for JSON numbers within all `bounds`, with at most 19
// digits before the point. Bounded ones have at most 12 after it, and no
// exponent.
std::string NumbersWithin(const std::vector<Bound>& bounds, bool integers);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_NUMBER_RANGE_H_

#ifndef MOTLEY_BASE_RANGE_H_
#define MOTLEY_BASE_RANGE_H_

namespace motley {

// The integers from `begin` up to but not including `end`.
struct Range {
  bool operator==(const Range&) const = default;
  constexpr int size() const { return end - begin; }
  constexpr bool Contains(int i) const { return i >= begin && i < end; }

  int begin = 0;
  int end = 0;
};

}  // namespace motley

#endif  // MOTLEY_BASE_RANGE_H_

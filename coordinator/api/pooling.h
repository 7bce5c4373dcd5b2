#ifndef MOTLEY_COORDINATOR_API_POOLING_H_
#define MOTLEY_COORDINATOR_API_POOLING_H_

#include <cstdint>

namespace motley {

// What stands for a text, of its tokens' hidden vectors. kCls is the first.
enum class Pooling : uint8_t { kLast, kMean, kCls };

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_POOLING_H_

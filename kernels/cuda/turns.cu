// ComputeTurns(). It has a file of its own because sincosf() keeps an array in
// local memory to reduce large angles, which other kernels may not do.

#include <cmath>
#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

__global__ void TurnsKernel(const Position* positions, const RotaryPair* pairs,
                            Matrix turns) {
  if (2 * Item() >= turns.size()) return;
  const int count = turns.cols / 2;
  const RotaryPair pair = pairs[Item() % count];
  const int32_t position = positions[Item() / count].axes[pair.axis];
  const float angle = static_cast<float>(position) * pair.frequency;
  // Not __sincosf(), which is accurate only within one turn.
  float sine = 0;
  float cosine = 0;
  sincosf(angle, &sine, &cosine);
  float* turn = turns.data + 2 * Item();
  turn[0] = pair.length * cosine;
  turn[1] = pair.length * sine;
}

}  // namespace

void ComputeTurns(Device& device, const Position* positions,
                  const RotaryPair* pairs, Matrix turns) {
  Launch(device, TurnsKernel, GridFor(turns.size() / 2), positions, pairs,
         turns);
}

}  // namespace motley::cuda

// Rotary position embedding (RoPE), and the ways of stretching it over a longer
// context.

#ifndef MOTLEY_MODEL_ARCHITECTURES_ROTARY_H_
#define MOTLEY_MODEL_ARCHITECTURES_ROTARY_H_

#include <vector>

#include "kernels/operands.h"
#include "model/architectures/rotary_options.h"
#include "model/architectures/spec_reader.h"

namespace motley {

struct Rotary {
  std::vector<RotaryPair> pairs;
  int context = 0;  // The most tokens that they serve.
};

Rotary ReadRotary(SpecReader& reader, const RotaryOptions& options);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_ROTARY_H_

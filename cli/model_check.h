// What `motley doctor MODEL` makes of a model's files.

#ifndef MOTLEY_CLI_MODEL_CHECK_H_
#define MOTLEY_CLI_MODEL_CHECK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "model/hub/progress.h"
#include "topology/diagnosis.h"

namespace motley {

struct ModelCheck {
  std::vector<Finding> findings;
  int64_t weight_bytes = 0;
};

// Reads the header and every weight, and compares the hash if a store has one.
ModelCheck CheckModel(const std::string& path, const Reporter& reporter);

}  // namespace motley

#endif  // MOTLEY_CLI_MODEL_CHECK_H_

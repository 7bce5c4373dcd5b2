#ifndef MOTLEY_CLI_MODEL_LOADER_H_
#define MOTLEY_CLI_MODEL_LOADER_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "coordinator/api/service.h"
#include "model/hub/catalog.h"

namespace motley {

// Makes a Service of a model's files, its settings and the server's flags.
class ModelLoader {
 public:
  // Checks all of `options` that does not depend on the model.
  static absl::StatusOr<ModelLoader> For(ServeCommand options);

  // Returns while the workers load. The arguments are as in ModelSource.
  absl::StatusOr<std::unique_ptr<Service>> Load(
      const CatalogEntry& model, std::optional<int> context_tokens = {},
      std::vector<MemoryUse> neighbours = {}) const;

 private:
  ModelLoader(ServeCommand options, std::string chat_template)
      : options_(std::move(options)),
        chat_template_(std::move(chat_template)) {}

  ServeCommand options_;
  std::string chat_template_;  // Empty leaves each model its own.
};

}  // namespace motley

#endif  // MOTLEY_CLI_MODEL_LOADER_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/store.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

absl::Status Execute(const TokenizeCommand& command) {
  ASSIGN_OR_RETURN(const std::string path, FindModel(command.model));
  ASSIGN_OR_RETURN(const GgufFile file,
                   GgufFile::Open(path, GgufReading::kMetadata));
  const absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer =
      Tokenizer::Load(file.metadata());
  RETURN_IF_ERROR(WithContext(tokenizer.status(), path));
  ASSIGN_OR_RETURN(std::string input, ReadStandardInput());
  const PromptText text = command.no_special
                              ? PromptText::Literal(std::move(input))
                              : PromptText::Markup(std::move(input));
  return Print(absl::StrJoin((*tokenizer)->Encode(text), " ") + "\n");
}

}  // namespace motley

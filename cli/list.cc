#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "model/hub/json.h"
#include "model/hub/store.h"

namespace motley {
namespace {

const char* StoreOf(const ListedModel& model) {
  return model.in_own_store ? "motley" : "ollama";
}

std::string AsJson(const std::vector<ListedModel>& models) {
  const auto entry = [](std::string* out, const ListedModel& model) {
    absl::StrAppendFormat(
        out, R"({"name": %s, "bytes": %d, "store": "%s", "path": %s})",
        hub::Quoted(model.name), model.bytes, StoreOf(model),
        hub::Quoted(model.path));
  };
  return absl::StrFormat("{\"models\": [%s]}\n",
                         absl::StrJoin(models, ", ", entry));
}

std::string AsTable(const std::vector<ListedModel>& models) {
  constexpr char kRow[] = "%-*s  %10s  %s\n";
  int width = 4;
  for (const ListedModel& model : models) {
    width = std::max(width, static_cast<int>(model.name.size()));
  }
  std::string table = absl::StrFormat(kRow, width, "name", "size", "store");
  for (const ListedModel& model : models) {
    absl::StrAppendFormat(&table, kRow, width, model.name,
                          FormatBytes(model.bytes), StoreOf(model));
  }
  return table;
}

}  // namespace

absl::Status Execute(const ListCommand& command) {
  const std::vector<ListedModel> models = ListModels({.notice = Tell});
  if (command.json) return Print(AsJson(models));
  if (!models.empty()) return Print(AsTable(models));
  Tell("There are no models. Run `motley pull`, or set OLLAMA_MODELS.");
  return absl::OkStatus();
}

}  // namespace motley

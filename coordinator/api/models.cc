#include "coordinator/api/models.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/service.h"

namespace motley {

absl::Status AwaitReady(const Service& service, Wanted wanted) {
  while (!service.stopping()) {
    const EngineStatus status = service.engine().status();
    if (status.state == EngineState::kReady) return absl::OkStatus();
    if (status.state == EngineState::kFailed) return status.failure;
    if (!wanted()) return UnwantedError();
    absl::SleepFor(absl::Milliseconds(10));
  }
  return StoppingError();
}

OneModel::OneModel(Service& service, CatalogEntry entry)
    : service_(service), entry_(std::move(entry)) {
  entry_.name = service.name();
}

absl::Status OneModel::CheckName(const ModelWish& wish) const {
  if (!wish.exact || SameModelName(wish.name, service_.name())) {
    return absl::OkStatus();
  }
  return absl::NotFoundError(absl::StrCat("model '", wish.name,
                                          "' not found. This server has only ",
                                          WithTag(service_.name()), "."));
}

absl::StatusOr<ModelLease> OneModel::Acquire(const ModelWish& wish,
                                             Wanted /*wanted*/) {
  if (stopping()) return StoppingError();
  RETURN_IF_ERROR(CheckName(wish));
  return Lease();
}

absl::Status OneModel::Unload(const ModelWish& wish) { return CheckName(wish); }

std::vector<LoadedModel> OneModel::Loaded() {
  return {{.service = Lease(), .entry = entry_}};
}

absl::StatusOr<CatalogEntry> OneModel::Find(const ModelWish& wish) {
  RETURN_IF_ERROR(CheckName(wish));
  return entry_;
}

absl::Status OneModel::Health() {
  if (stopping()) return StoppingError();
  const EngineStatus status = service_.engine().status();
  if (status.state == EngineState::kReady) return absl::OkStatus();
  if (status.state == EngineState::kFailed) {
    return absl::UnavailableError(status.failure.message());
  }
  return absl::UnavailableError(status.waiting.empty() ? "Loading model"
                                                       : status.waiting);
}

void OneModel::Stop() { service_.Stop(); }

bool OneModel::stopping() const { return service_.stopping(); }

std::string WithTag(const std::string& name) {
  const size_t last = name.find_last_of(":/");
  const bool has_tag = last != std::string::npos && name[last] == ':';
  return has_tag ? name : name + ":latest";
}

bool SameModelName(const std::string& a, const std::string& b) {
  return absl::EqualsIgnoreCase(WithTag(a), WithTag(b));
}

}  // namespace motley

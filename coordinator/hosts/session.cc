#include "coordinator/hosts/session.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "coordinator/hosts/line.h"

namespace motley {
namespace {

// An order may have to wait until a large model has been freed.
constexpr absl::Duration kPatience = absl::Minutes(2);

}  // namespace

Session::Session(std::string host, Writer write)
    : host_(std::move(host)), write_(std::move(write)) {}

absl::StatusOr<internal::Report> Session::Ask(internal::Order order) {
  mutex_.Lock();
  order.set_id(++last_id_);
  const std::optional<internal::Report>& slot = replies_[order.id()];
  mutex_.Unlock();
  Tell(order);

  const auto settled = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return ended_ || slot.has_value();
  };
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&settled), kPatience);
  std::optional<internal::Report> reply =
      std::move(replies_.extract(order.id()).mapped());
  if (!reply && ended_) return Lost();
  if (!reply) {
    return absl::DeadlineExceededError(absl::StrFormat(
        "Host %s has not answered for %s. Check that machine, and start "
        "both its `motley worker` and the server again.",
        host_, absl::FormatDuration(kPatience)));
  }
  RETURN_IF_ERROR(WithContext(FromError(reply->error()), "Host " + host_));
  return *std::move(reply);
}

void Session::Tell(const internal::Order& order) {
  const absl::MutexLock lock(&write_mutex_);
  if (write_) write_(order);
}

void Session::Watch(int64_t crew, Watcher watcher) {
  const absl::MutexLock lock(&mutex_);
  watchers_[crew] = std::move(watcher);
}

void Session::Forget(int64_t crew) {
  const absl::MutexLock lock(&mutex_);
  watchers_.erase(crew);
}

void Session::Deliver(const internal::Report& report) {
  const absl::MutexLock lock(&mutex_);
  if (replies_.contains(report.id())) {
    replies_[report.id()] = report;
  } else if (watchers_.contains(report.crew())) {
    watchers_[report.crew()](report);
  }
}

void Session::End() {
  {
    const absl::MutexLock lock(&write_mutex_);
    write_ = nullptr;
  }
  internal::Report report;
  *report.mutable_error() = ToError(Lost());
  const absl::MutexLock lock(&mutex_);
  ended_ = true;
  for (const auto& [crew, watcher] : watchers_) watcher(report);
}

absl::Status Session::Lost() const {
  return absl::UnavailableError(absl::StrCat("Host ", host_, " was lost."));
}

}  // namespace motley

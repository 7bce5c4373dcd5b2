#ifndef MOTLEY_COORDINATOR_HOSTS_SESSION_H_
#define MOTLEY_COORDINATOR_HOSTS_SESSION_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "motley/internal/hosts.pb.h"

namespace motley {

// The coordinator's end of one agent's Join call. Any thread may call.
class Session {
 public:
  using Writer = std::function<void(const internal::Order&)>;
  // The loss of the agent comes as a report with an error.
  using Watcher = std::function<void(const internal::Report&)>;

  // `write` is called by one thread at a time, and never after End().
  Session(std::string host, Writer write);

  // Sends an order and waits for its reply. Errors name the host.
  absl::StatusOr<internal::Report> Ask(internal::Order order);
  // Does not wait.
  void Tell(const internal::Order& order);

  // `watcher` hears of a crew's reports that are not replies, and must not call
  // the session. It is not running once Forget() returns.
  void Watch(int64_t crew, Watcher watcher);
  void Forget(int64_t crew);

  // For whoever reads the call.
  void Deliver(const internal::Report& report);
  void End();

 private:
  absl::Status Lost() const;

  const std::string host_;

  absl::Mutex write_mutex_;
  Writer write_ ABSL_GUARDED_BY(write_mutex_);

  absl::Mutex mutex_;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<int64_t, std::optional<internal::Report>> replies_
      ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, Watcher> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_SESSION_H_

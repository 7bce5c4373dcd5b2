#include "coordinator/supervisor/link_calls.h"

#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "grpcpp/client_context.h"

namespace motley {
namespace {

using Stub = internal::Worker::Stub;
using Request = internal::PeerLinkRequest;

constexpr absl::Duration kLookInterval = absl::Milliseconds(50);

class GrpcLinkCalls final : public LinkCalls {
 public:
  GrpcLinkCalls(std::vector<Stub*> stubs, std::function<absl::Status()> failure)
      : stubs_(std::move(stubs)), failure_(std::move(failure)) {}

  absl::StatusOr<internal::PeerLinkName> Name(const Request& request,
                                              absl::Time deadline) override {
    ASSIGN_OR_RETURN(const auto names,
                     CallAll(&Stub::NamePeerLink, {request}, deadline));
    return names.front();
  }

  absl::StatusOr<std::vector<internal::JoinedPeerLink>> Join(
      const std::vector<Request>& requests, absl::Time deadline) override {
    return CallAll(&Stub::JoinPeerLink, requests, deadline);
  }

 private:
  template <typename Response>
  absl::StatusOr<std::vector<Response>> CallAll(
      grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                   Response*),
      const std::vector<Request>& requests, absl::Time deadline) {
    std::vector<Response> responses(requests.size());
    std::vector<grpc::ClientContext> contexts(requests.size());
    absl::Mutex mutex;
    absl::Status status;
    size_t answered = 0;
    const auto call = [&](size_t i) {
      Stub& stub = *stubs_[requests[i].link().workers(requests[i].rank())];
      contexts[i].set_deadline(absl::ToChronoTime(deadline));
      const grpc::Status own =
          (stub.*method)(&contexts[i], requests[i], &responses[i]);
      const absl::MutexLock lock(&mutex);
      status.Update(FromGrpc(own));
      ++answered;
    };
    std::vector<std::jthread> threads;
    threads.reserve(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) threads.emplace_back(call, i);

    const auto done = [&] {
      return !status.ok() || answered == threads.size();
    };
    mutex.Lock();
    while (!mutex.AwaitWithTimeout(absl::Condition(&done), kLookInterval)) {
      status.Update(failure_());
    }
    mutex.Unlock();
    for (grpc::ClientContext& context : contexts) context.TryCancel();
    threads.clear();
    if (status.ok()) return responses;
    return absl::IsUnavailable(status) ? HowLost(status) : status;
  }

  // If a worker has died, its watcher is about to say how.
  absl::Status HowLost(const absl::Status& unavailable) const {
    for (int look = 0; look < 20; ++look) {
      RETURN_IF_ERROR(failure_());
      absl::SleepFor(kLookInterval);
    }
    return unavailable;
  }

  const std::vector<Stub*> stubs_;
  const std::function<absl::Status()> failure_;
};

}  // namespace

std::unique_ptr<LinkCalls> MakeLinkCalls(
    std::vector<internal::Worker::Stub*> stubs,
    std::function<absl::Status()> failure) {
  return std::make_unique<GrpcLinkCalls>(std::move(stubs), std::move(failure));
}

}  // namespace motley

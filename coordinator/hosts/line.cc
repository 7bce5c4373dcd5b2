#include "coordinator/hosts/line.h"

#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/grpc_status.h"
#include "grpcpp/channel.h"
#include "motley/internal/hosts.grpc.pb.h"

namespace motley {
namespace {

using internal::Frame;

class DialledLine final : public Line {
 public:
  DialledLine(const NetworkRoute& route, const Token& token) {
    token.Show(context_);
    stream_ = internal::Switchboard::NewStub(route.channel)->Connect(&context_);
  }
  ~DialledLine() override {
    if (stream_ == nullptr) return;
    context_.TryCancel();
    stream_->Finish();
  }

  bool Read(Frame& frame) override { return stream_->Read(&frame); }
  bool Write(const Frame& frame) override { return stream_->Write(frame); }
  void Break() override { context_.TryCancel(); }

  // After a Read() has failed. No other call may follow.
  absl::Status WhyBroken() {
    return absl::UnavailableError(
        std::exchange(stream_, nullptr)->Finish().error_message());
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Frame, Frame>> stream_;
};

// What a handler lends out. It does not return until that is `released`.
struct Call {
  grpc::ServerContext& context;
  grpc::ServerReaderWriter<Frame, Frame>& stream;
  absl::Notification answered;
  absl::Notification released;
};

class TakenLine final : public Line {
 public:
  explicit TakenLine(Call& call) : call_(call) {
    call_.answered.WaitForNotification();  // One write at a time.
  }
  ~TakenLine() override { call_.released.Notify(); }

  bool Read(Frame& frame) override { return call_.stream.Read(&frame); }
  bool Write(const Frame& frame) override { return call_.stream.Write(frame); }
  void Break() override { call_.context.TryCancel(); }

 private:
  Call& call_;
};

class SwitchboardService final : public Switchboard,
                                 public internal::Switchboard::Service {
 public:
  explicit SwitchboardService(Token token) : token_(std::move(token)) {}

  grpc::Service* service() override { return this; }

  absl::StatusOr<std::unique_ptr<Line>> Take(
      const internal::LineKey& key) override {
    if (Call* call = Remove(key)) return std::make_unique<TakenLine>(*call);
    return absl::UnavailableError("the connection was closed");
  }

  grpc::Status Connect(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<Frame, Frame>* stream) override {
    const absl::Status admitted = token_.Admit(*context);
    if (!admitted.ok()) return ToGrpc(admitted);
    Frame first;
    Call call = {*context, *stream};
    if (!stream->Read(&first) || !Add(first.key(), call)) {
      return {grpc::INVALID_ARGUMENT, "A line needs a key of its own."};
    }
    stream->Write(Frame());
    call.answered.Notify();
    while (!call.released.WaitForNotificationWithTimeout(absl::Seconds(1))) {
      if (context->IsCancelled() && Remove(first.key(), &call) != nullptr) {
        break;
      }
    }
    return grpc::Status::CANCELLED;
  }

 private:
  using Key = std::tuple<int64_t, int, int>;

  static Key Ordered(const internal::LineKey& key) {
    return {key.crew(), key.kind(), key.index()};
  }

  bool Add(const internal::LineKey& key, Call& call) {
    const absl::MutexLock lock(&mutex_);
    return held_.emplace(Ordered(key), &call).second;
  }

  // Null if no call is held under `key`, or another than `only`.
  Call* Remove(const internal::LineKey& key, const Call* only = nullptr) {
    const absl::MutexLock lock(&mutex_);
    const auto found = held_.find(Ordered(key));
    if (found == held_.end() || (only != nullptr && found->second != only)) {
      return nullptr;
    }
    return held_.extract(found).mapped();
  }

  const Token token_;
  absl::Mutex mutex_;
  std::map<Key, Call*> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

internal::LineKey KeyOf(int64_t crew, internal::LineKey::Kind kind, int index) {
  internal::LineKey key;
  key.set_crew(crew);
  key.set_kind(kind);
  key.set_index(index);
  return key;
}

absl::StatusOr<std::unique_ptr<Line>> Dial(const NetworkRoute& route,
                                           const Token& token,
                                           const internal::LineKey& key) {
  auto line = std::make_unique<DialledLine>(route, token);
  Frame frame;
  *frame.mutable_key() = key;
  line->Write(frame);
  if (!line->Read(frame)) return line->WhyBroken();
  return line;
}

std::unique_ptr<Switchboard> Switchboard::Create(Token token) {
  return std::make_unique<SwitchboardService>(std::move(token));
}

internal::Error ToError(const absl::Status& status) {
  internal::Error error;
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  return error;
}

absl::Status FromError(const internal::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

}  // namespace motley

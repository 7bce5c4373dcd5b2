#ifndef MOTLEY_COORDINATOR_API_HELD_STREAM_H_
#define MOTLEY_COORDINATOR_API_HELD_STREAM_H_

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/http.h"
#include "coordinator/api/responses_dialect.h"

namespace motley {

// Keeps a client that has asked for a stream from timing out while its model
// loads. Once that has begun the stream, a whole reply becomes its last event.
class HeldStream final : public HttpResponder {
 public:
  // `client` and `body` must outlive this.
  HeldStream(HttpResponder& client, absl::string_view path, const Json& body,
             absl::Duration interval = kKeepAliveInterval)
      : client_(client),
        body_(body),
        protocol_(ProtocolOf(path)),
        is_responses_(absl::EndsWith(path, "/responses")),
        streams_(AsksToStream(path, body)),
        interval_(interval) {}

  // Call it often while waiting. Returns whether the client is still there.
  bool Hold() {
    if (streams_ && absl::Now() >= last_sign_ + interval_) {
      // JSON may begin with spaces, but a line may not be empty.
      BeginStream(in_lines() ? "application/x-ndjson" : "text/event-stream");
      Stream(in_lines() ? " " : ": keep-alive\n\n");
      last_sign_ = absl::Now();
    }
    return !Abandoned();
  }

  // Takes what the route returned, and returns what is still to be sent.
  absl::Status End(const absl::Status& status) {
    if (status.ok() || !begun_) return status;
    if (is_responses_) {
      Stream(responses_dialect::FailedStream(body_, status));
    } else {
      SendError(status, protocol_, *this);
    }
    return absl::OkStatus();
  }

  absl::string_view path() const override { return client_.path(); }

  void SetHeader(absl::string_view name, absl::string_view value) override {
    client_.SetHeader(name, value);
  }

  void Send(int status, absl::string_view content_type,
            absl::string_view body) override {
    if (!begun_) return client_.Send(status, content_type, body);
    const char* name =
        protocol_ == Protocol::kAnthropic ? "event: error\n" : "";
    Stream(in_lines() ? absl::StrCat(body, "\n")
                      : absl::StrCat(name, "data: ", body, "\n\n"));
  }

  void BeginStream(absl::string_view content_type) override {
    if (!begun_) client_.BeginStream(content_type);
    begun_ = true;
  }

  void Stream(absl::string_view bytes) override { client_.Stream(bytes); }
  bool Abandoned() override { return client_.Abandoned(); }

 private:
  static bool AsksToStream(absl::string_view path, const Json& body) {
    bool streams = path == "/api/chat" || path == "/api/generate";
    const bool can = streams || absl::StrContains(path, "/completion") ||
                     path == "/infill" || absl::EndsWith(path, "/messages") ||
                     absl::EndsWith(path, "/responses");
    return can && ReadField(body, "stream", streams).ok() && streams;
  }

  bool in_lines() const { return protocol_ == Protocol::kOllama; }

  HttpResponder& client_;
  const Json& body_;
  const Protocol protocol_;
  const bool is_responses_;
  const bool streams_;
  const absl::Duration interval_;
  bool begun_ = false;
  absl::Time last_sign_ = absl::Now();
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HELD_STREAM_H_

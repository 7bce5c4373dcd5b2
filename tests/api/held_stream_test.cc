#include "coordinator/api/held_stream.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gtest/gtest.h"

namespace motley {
namespace {

struct Transcript final : HttpResponder {
  void Send(int status, absl::string_view /*type*/,
            absl::string_view body) override {
    absl::StrAppend(&text, status, body);
  }
  void BeginStream(absl::string_view type) override {
    absl::StrAppend(&text, type, "|");
  }
  void Stream(absl::string_view bytes) override {
    absl::StrAppend(&text, bytes);
  }
  bool Abandoned() override { return false; }

  std::string text;
};

TEST(HeldStreamTest, KeepsOnlyStreamsAliveAndEndsThemInTheirOwnWay) {
  const struct {
    const char *path, *body, *want;
  } kCases[] = {
      {"/api/chat", "{}", "application/x-ndjson|  {}\n"},
      {"/api/chat", R"({"stream": false})", "503{}"},
      {"/api/embed", R"({"stream": true})", "503{}"},
      {"/v1/chat/completions", "{}", "503{}"},
      {"/v1/chat/completions", R"({"stream": true})",
       "text/event-stream|: keep-alive\n\n: keep-alive\n\ndata: {}\n\n"},
      {"/v1/messages", R"({"stream": true})",
       "text/event-stream|: keep-alive\n\n: keep-alive\n\n"
       "event: error\ndata: {}\n\n"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(absl::StrCat(c.path, c.body));
    Transcript client;
    const Json body = Json::parse(c.body);
    HeldStream held(client, c.path, body, absl::ZeroDuration());
    EXPECT_TRUE(held.Hold() && held.Hold());
    held.Send(503, "", "{}");
    EXPECT_EQ(client.text, c.want);
  }
}

TEST(HeldStreamTest, EndsAResponsesStreamWithResponseFailed) {
  Transcript client;
  const Json body = {{"model", "m"}, {"stream", true}};
  HeldStream held(client, "/v1/responses", body, absl::ZeroDuration());
  EXPECT_TRUE(held.Hold());
  EXPECT_TRUE(held.End(absl::UnavailableError("It failed.")).ok());

  std::vector<std::string> names;
  Json last;
  for (absl::string_view line : absl::StrSplit(client.text, '\n')) {
    if (absl::ConsumePrefix(&line, "event: ")) names.emplace_back(line);
    if (absl::ConsumePrefix(&line, "data: ")) last = Json::parse(line);
  }
  EXPECT_EQ(absl::StrJoin(names, " "),
            "response.created response.in_progress response.failed");
  EXPECT_EQ(last["response"]["model"], "m");
  EXPECT_EQ(last["response"]["status"], "failed");
  EXPECT_EQ(DumpJson(last["response"]["error"]),
            R"({"code":"server_error","message":"It failed."})");
}

}  // namespace
}  // namespace motley

#include <atomic>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/attachments.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

bool Always() { return true; }

TEST(ReadInlineFileTest, ReadsAnyBytesHoweverUntidily) {
  constexpr const char* kHeads[] = {"", "data:image/png;base64,", " DATA:,",
                                    "data:text/plain;charset=utf-8;base64,"};
  std::mt19937 random(5);
  const auto sometimes = [&] { return random() % 4 == 0; };
  for (int round = 0; round < 500; ++round) {
    std::string bytes(random() % 40, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    std::string text = kHeads[random() % std::size(kHeads)];
    for (const char c : sometimes() ? absl::WebSafeBase64Escape(bytes)
                                    : absl::Base64Escape(bytes)) {
      if (c == '=' && sometimes()) continue;
      text += sometimes() ? absl::StrCat("%", absl::Hex(c)) : std::string(1, c);
      if (sometimes()) text += "\r\n";
    }
    EXPECT_EQ(ReadInlineFile(text, "It").value_or("refused"), bytes) << text;
  }
}

TEST(ReadInlineFileTest, RefusesWhatIsElsewhereOrDamaged) {
  const struct {
    const char *text, *want;
  } kCases[] = {
      {"https://images.invalid/cat", "neither fetches URLs"},
      {"file:///home/me/cat.png", "nor opens files"},
      {"/home/me/cat.png", "nor opens files"},
      {"C:\\cat", "nor opens files"},
      {"data:image/png;base64", "not valid base64"},
      {"data:image/png;base64,iVBORw0KGg..", "not valid base64"},
      {"data:image/png;base64,b'iVBORw=='", "not valid base64"},
      {"data:image/png;base64,iVBO%4", "not valid base64"},
  };
  for (const auto& c : kCases) {
    EXPECT_THAT(std::string(ReadInlineFile(c.text, "It").status().message()),
                HasSubstr(c.want));
  }
}

TEST(AttachmentsTest, CutsAtMarksAndKeepsWhatIsLiteral) {
  Attachments images;
  const std::string first = *images.Add({"first"});
  const std::string second = *images.Add({"second"});
  const std::string content = images.Join({"", "1", "2", second, "3", first});
  const Attachments::Cut cut = images.CutAtMarks(
      {absl::StrCat("<", content, ">"), {{1, 1 + content.size()}}});
  ASSERT_EQ(cut.files.size(), 2);
  EXPECT_EQ(cut.files[0]->name, "second");
  EXPECT_EQ(cut.files[1]->name, "first");
  EXPECT_EQ(cut.texts[0].bytes, "<1\n2");
  EXPECT_THAT(cut.texts[0].literal, ElementsAre(ByteRange{1, 4}));
  EXPECT_EQ(cut.texts[1].bytes, "3");
  EXPECT_THAT(cut.texts[1].literal, ElementsAre(ByteRange{0, 1}));
  EXPECT_EQ(cut.texts[2].bytes, ">");
  EXPECT_THAT(cut.texts[2].literal, ElementsAre());
}

TEST(AllowanceTest, NeverLendsMoreThanItHas) {
  Allowance allowance(5);
  std::atomic<int> lent = 0;
  std::vector<std::jthread> threads;
  for (const int amount : {1, 2, 3, 4, 5}) {
    threads.emplace_back([&, amount] {
      for (int round = 0; round < 50; ++round) {
        const auto loan = allowance.Borrow(amount, Always);
        EXPECT_LE(lent += amount, 5);
        std::this_thread::yield();
        lent -= amount;
      }
    });
  }
}

TEST(AllowanceTest, LetsNobodyOvertakeOrWaitInVain) {
  Allowance allowance(2);
  Allowance::Loan held = *allowance.Borrow(1, Always);
  absl::Notification queued;
  const std::jthread greedy([&] {
    const auto wanted = [&] {
      if (!queued.HasBeenNotified()) queued.Notify();
      return true;
    };
    EXPECT_TRUE(allowance.Borrow(99, wanted).ok());
  });
  queued.WaitForNotification();
  int patience = 1;
  EXPECT_TRUE(absl::IsCancelled(
      allowance.Borrow(1, [&] { return patience-- > 0; }).status()));
  held.reset();
  EXPECT_TRUE(allowance.Borrow(2, Always).ok());
}

}  // namespace
}  // namespace motley

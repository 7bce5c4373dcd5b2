#include "coordinator/api/image_intake.h"

#include <string>
#include <vector>

#include "tests/api/fakes.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

// A PNG of one pixel.
constexpr char kPixel[] =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWj"
    "R9awAAAABJRU5ErkJggg==";

class ImageIntakeTest : public testing::Test {
 protected:
  // Sends the first `count` of a row of different files. It gives up rather
  // than wait for long.
  absl::Status Encode(int count, Request& request) {
    std::vector<Attachments::File> files(count);
    std::vector<ImagePlace> places;
    for (Attachments::File& file : files) {
      file.bytes = *ReadInlineFile(kPixel, "") + std::string(places.size(), 0);
      places.push_back({.file = &file, .tokens = 1});
    }
    int patience = 3 * count + 3;
    return intake_.Encode(
        places, {1, 1, 1}, engine_, [&] { return patience-- > 0; }, request);
  }

  FakeEngine engine_;
  ImageIntake intake_;
};

TEST_F(ImageIntakeTest, AChatBeyondTheCacheEncodesOnlyWhatDoesNotFit) {
  engine_.kept_images = 4;
  Request request;
  ASSERT_OK(Encode(5, request));
  for (int turn = 1; turn <= 3; ++turn) {
    ASSERT_OK(Encode(5, request));
    EXPECT_EQ(engine_.encoded_images, 5 + turn);
  }
  std::vector<int> ids;
  ids.reserve(request.images.size());
  for (const PromptImage& each : request.images) ids.push_back(each.image->id);
  EXPECT_THAT(ids, testing::ElementsAre(5, 6, 7, 3, 4));
}

TEST_F(ImageIntakeTest, ASmallRequestPassesAChatThatHoldsAllItsMemory) {
  engine_.facts.width = 64 * kMiB / sizeof(float);
  Request chat;
  Request other_chat;
  Request thumbnail;
  ASSERT_OK(Encode(40, chat));
  EXPECT_TRUE(absl::IsCancelled(Encode(3, other_chat)));
  EXPECT_OK(Encode(1, thumbnail));
  chat = {};
  EXPECT_OK(Encode(3, other_chat));
}

}  // namespace
}  // namespace motley

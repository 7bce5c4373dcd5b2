#include "coordinator/engine/image_queue.h"

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using testing::ElementsAre;

// Each pixel is a token.
Image Row(int tokens, uint8_t colour) {
  return {tokens, 1, std::vector<uint8_t>(int64_t{3} * tokens, colour)};
}

bool Always() { return true; }

TEST(ImageCacheTest, IdsOutliveVectorsAndAreNeverShared) {
  ImageCache cache(/*max_bytes=*/2 * sizeof(float), /*max_ids=*/1);
  const auto key = [](uint8_t colour) {
    return ImageCache::KeyOf(Row(1, colour));
  };
  const auto add = [&](uint8_t colour) {
    EXPECT_EQ(cache.Find(key(colour)), nullptr) << int{colour};
    return cache.Add(key(colour), {.embeddings = {0}}).value()->id;
  };
  EXPECT_EQ(add(10), 0);
  EXPECT_EQ(add(11), 1);
  EXPECT_EQ(cache.Find(key(10))->id, 0);
  EXPECT_EQ(add(12), 2);  // 11 loses its vectors.
  EXPECT_EQ(cache.Find(/*id=*/1), nullptr);
  EXPECT_EQ(add(11), 1);  // 10 does.
  EXPECT_EQ(cache.Find(/*id=*/1)->id, 1);
  EXPECT_EQ(add(13), 3);  // 12 does, and 10 loses its id.
  EXPECT_EQ(add(12), 2);
  EXPECT_EQ(add(10), 4);
}

TEST(ImageCacheTest, KeepsTheLatestImageWhateverItsSize) {
  ImageCache cache(/*max_bytes=*/1, /*max_ids=*/1);
  const ImageCache::Key key = ImageCache::KeyOf(Row(1, 0));
  ASSERT_OK(cache.Add(key, {.embeddings = {1, 2}}));
  EXPECT_NE(cache.Find(key), nullptr);
}

// Each call of Work() finishes one token, whose vector is its colour.
class ImageQueueTest : public testing::Test, public ImageQueue::Device {
 protected:
  absl::Status AwaitEncoder(absl::FunctionRef<bool()> /*wanted*/) override {
    return absl::OkStatus();
  }
  absl::Status HoldSteps(absl::Time /*from*/,
                         absl::FunctionRef<bool()> /*wanted*/) override {
    EXPECT_FALSE(held_.exchange(true));
    ++turns_;
    return absl::OkStatus();
  }
  void ReleaseSteps() override { held_ = false; }

  absl::StatusOr<internal::EncodeImageResponse> Work(
      const internal::EncodeImageRequest& request) override {
    EXPECT_TRUE(held_);
    if (!request.rgb().empty()) begun_.push_back(request.rgb()[0]);
    ++calls_;
    RETURN_IF_ERROR(on_work_());
    internal::EncodeImageResponse response;
    response.set_embeddings(&begun_.back(), sizeof(float));
    return response;
  }

  ImageQueue queue_{*this,
                    {.cell_pixels = 1, .min_tokens = 1, .max_tokens = 9},
                    /*width=*/1,
                    /*cache_tokens=*/100};
  std::function<absl::Status()> on_work_ = absl::OkStatus;
  std::vector<float> begun_;
  std::atomic<bool> held_ = false;
  std::atomic<int> calls_ = 0;
  int turns_ = 0;
};

TEST_F(ImageQueueTest, JoinsThePiecesAndRemembersThem) {
  ASSERT_OK_AND_ASSIGN(const auto image, queue_.Encode(Row(3, 7), Always));
  EXPECT_EQ(image->rows, 1);
  EXPECT_EQ(image->cols, 3);
  EXPECT_THAT(image->embeddings, ElementsAre(7, 7, 7));
  EXPECT_EQ(queue_.Encode(Row(3, 7), Always).value(), image);
  EXPECT_EQ(calls_, 3);
  EXPECT_TRUE(
      absl::IsInvalidArgument(queue_.Encode(Row(10, 7), Always).status()));
}

TEST_F(ImageQueueTest, StepsGetTurnsDuringALongImage) {
  on_work_ = [] {
    absl::SleepFor(absl::Milliseconds(110));
    return absl::OkStatus();
  };
  EXPECT_OK(queue_.Encode(Row(3, 7), Always));
  EXPECT_GT(turns_, 1);
}

TEST_F(ImageQueueTest, GivingUpReleasesTheStepsAndIsNotRemembered) {
  EXPECT_TRUE(absl::IsCancelled(
      queue_.Encode(Row(9, 7), [&] { return calls_ < 2; }).status()));
  EXPECT_EQ(calls_, 2);
  EXPECT_FALSE(held_);

  on_work_ = [] { return absl::UnavailableError("dead"); };
  EXPECT_EQ(MessageOf(queue_.Encode(Row(9, 7), Always)), "dead");
  EXPECT_FALSE(held_);
}

TEST_F(ImageQueueTest, BeginsAgainUnlessTheImageKeepsKillingWorkers) {
  on_work_ = [&] {
    return calls_ <= 10 && calls_ % 2 == 0 ? absl::AbortedError("replaced")
                                           : absl::OkStatus();
  };
  ASSERT_OK_AND_ASSIGN(const auto image, queue_.Encode(Row(2, 7), Always));
  EXPECT_THAT(image->embeddings, ElementsAre(7, 7));
  EXPECT_EQ(calls_.exchange(0), 12);

  on_work_ = [] { return absl::InternalError("died"); };
  EXPECT_THAT(MessageOf(queue_.Encode(Row(2, 8), Always)),
              testing::HasSubstr("given up"));
  EXPECT_EQ(calls_, 3);
}

TEST_F(ImageQueueTest, ImagesWaitInLine) {
  ASSERT_OK(queue_.Encode(Row(1, 1), Always));
  absl::Notification go_on;
  on_work_ = [&] {
    go_on.WaitForNotification();
    return absl::OkStatus();
  };
  std::vector<std::jthread> threads;
  std::atomic<int> arrived = 0;
  for (const uint8_t colour : {2, 3, 2, 4}) {
    threads.emplace_back([&, colour] {
      bool counted = false;
      EXPECT_OK(queue_.Encode(Row(1, colour), [&] {
        if (!std::exchange(counted, true)) ++arrived;
        return true;
      }));
    });
    while (arrived < std::ssize(threads)) absl::SleepFor(absl::Milliseconds(1));
  }
  // One that is known passes the line, and one that is not wanted leaves it.
  EXPECT_OK(queue_.Encode(Row(1, 1), Always));
  EXPECT_TRUE(absl::IsCancelled(
      queue_.Encode(Row(1, 5), [] { return false; }).status()));
  go_on.Notify();
  threads.clear();
  EXPECT_THAT(begun_, ElementsAre(1, 2, 3, 4));
}

}  // namespace
}  // namespace motley

#include "coordinator/api/model_pool.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/api/fakes.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::HasSubstr;
using Lease = absl::StatusOr<ModelLease>;

// Only a hang takes long.
bool Eventually(absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!condition() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  return condition();
}

// What the engines of a test share.
struct Rig {
  void Note(const std::string& event, int64_t bytes) {
    const absl::MutexLock lock(&mutex);
    events.push_back(event);
    used_bytes += bytes;
    peak_bytes = std::max(peak_bytes, used_bytes);
  }

  // Such as "+a -a +b".
  std::string History() {
    const absl::MutexLock lock(&mutex);
    return absl::StrJoin(events, " ");
  }

  absl::Mutex mutex;
  std::vector<std::string> events;
  int64_t used_bytes = 0;
  int64_t peak_bytes = 0;
  std::atomic<EngineState> state = EngineState::kReady;
};

class IdleEngine final : public Engine {
 public:
  IdleEngine(Rig& rig, std::string name, EngineInfo info)
      : rig_(rig), name_(std::move(name)), info_(std::move(info)) {
    rig_.Note("+" + name_, info_.memory.ram_bytes);
  }
  ~IdleEngine() override { rig_.Note("-" + name_, -info_.memory.ram_bytes); }

  const EngineInfo& info() const override { return info_; }
  EngineStatus status() const override {
    return {.state = rig_.state, .failure = absl::InternalError("no card")};
  }
  absl::StatusOr<RequestId> Submit(
      TokenRequest /*request*/, std::shared_ptr<TokenSink> /*sink*/) override {
    return absl::UnimplementedError("");
  }
  absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& /*image*/, Wanted /*wanted*/) override {
    return absl::UnimplementedError("");
  }
  std::shared_ptr<const EncodedImage> RecallImage(int32_t /*id*/) override {
    return nullptr;
  }
  void Cancel(RequestId /*id*/) override {}

 private:
  Rig& rig_;
  const std::string name_;
  const EngineInfo info_;
};

// A model takes a byte for each letter of its name, and the machine has four.
class ModelPoolTest : public ::testing::Test {
 protected:
  static constexpr int64_t kMemoryBytes = 4;

  void Open(PoolLimits limits) {
    pool_ = NewModelPool(
        limits,
        {.find = Find, .load = std::bind_front(&ModelPoolTest::Load, this)});
  }

  Lease Get(const ModelWish& wish) {
    return pool_->Acquire(wish, [] { return true; });
  }

  // Returns once the request is in the queue.
  std::future<Lease> Queue(const ModelWish& wish) {
    const auto queued = std::make_shared<absl::Notification>();
    std::future<Lease> lease = std::async(std::launch::async, [=, this] {
      return pool_->Acquire(wish, [&] {
        if (!queued->HasBeenNotified()) queued->Notify();
        return true;
      });
    });
    EXPECT_TRUE(queued->WaitForNotificationWithTimeout(absl::Minutes(1)));
    return lease;
  }

  // Whether a request would have to wait. It then gives up.
  bool MustWait(const ModelWish& wish) {
    return absl::IsCancelled(
        pool_->Acquire(wish, [] { return false; }).status());
  }

  bool Reaches(const std::string& history) {
    return Eventually([&] { return rig_.History() == history; });
  }

  Rig rig_;
  std::unique_ptr<Models> pool_;

 private:
  static absl::StatusOr<CatalogEntry> Find(const std::string& name) {
    if (name == "absent") return absl::NotFoundError("not found");
    CatalogEntry entry;
    entry.name = name;
    entry.digest = name == "twin" ? "a" : name;
    return entry;
  }

  absl::StatusOr<std::unique_ptr<Service>> Load(
      const CatalogEntry& model, std::optional<int> context_tokens,
      const std::vector<MemoryUse>& neighbours) {
    const int64_t bytes = std::ssize(model.name);
    int64_t free_bytes = kMemoryBytes;
    for (const MemoryUse& use : neighbours) free_bytes -= use.ram_bytes;
    if (bytes > kMemoryBytes) return absl::ResourceExhaustedError("too large");
    if (bytes > free_bytes) return absl::AbortedError("crowded");
    const EngineInfo info = {
        .trained_context = 1000,
        .request_context = std::min(context_tokens.value_or(100), 1000),
        .memory = {.ram_bytes = bytes}};
    return std::make_unique<Service>(Service::Parts{
        .name = model.name,
        .tokenizer = std::make_unique<FakeTokenizer>(),
        .engine = std::make_unique<IdleEngine>(rig_, model.name, info)});
  }
};

TEST_F(ModelPoolTest, UnloadsOnlyWhatIsInTheWay) {
  const struct {
    const char* name;
    PoolLimits limits;
    std::vector<ModelWish> wishes;
    const char* want;
  } kCases[] = {
      {"used again", {}, {{"a"}, {"b"}, {"a"}, {"twin"}}, "+a +b"},
      {"the one used longest ago goes",
       {.loaded_models = 2},
       {{"a"}, {"b"}, {"a"}, {"c"}},
       "+a +b -b +c"},
      {"memory", {}, {{"a"}, {"b"}, {"c"}, {"ddd"}}, "+a +b +c -a -b +ddd"},
      {"kept for ever, unless room is needed",
       {.keep_alive = absl::InfiniteDuration()},
       {{"aaa"}, {"bb"}},
       "+aaa -aaa +bb"},
      {"a longer context, but no shorter one",
       {},
       {{"a"},
        {.name = "a", .context_tokens = 200},
        {.name = "a", .context_tokens = 50},
        {"a"}},
       "+a -a +a"},
      {"no more than it was trained on",
       {},
       {{.name = "a", .context_tokens = 2000},
        {.name = "a", .context_tokens = 3000}},
       "+a"},
      {"-c",
       {.fixed_context = true},
       {{"a"}, {.name = "a", .context_tokens = 200}},
       "+a"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    pool_.reset();
    rig_.events.clear();
    Open(c.limits);
    for (const ModelWish& wish : c.wishes) ASSERT_OK(Get(wish));
    EXPECT_EQ(rig_.History(), c.want);
  }
}

TEST_F(ModelPoolTest, KeepAliveCountsFromTheLastLease) {
  Open({.keep_alive = absl::ZeroDuration()});
  Lease lease = Get({"a"});
  ASSERT_OK(Get({"a"}));
  EXPECT_EQ(pool_->Loaded().size(), 1);
  lease = nullptr;
  EXPECT_TRUE(pool_->Loaded().empty());
  EXPECT_TRUE(Reaches("+a -a"));

  const absl::Time before = absl::Now();
  ASSERT_OK(Get({.name = "b", .keep_alive = absl::Hours(1)}));
  const absl::Time expires = pool_->Loaded().at(0).expires;
  EXPECT_GE(expires, before + absl::Hours(1));
  EXPECT_LE(expires, absl::Now() + absl::Hours(1));
  ASSERT_OK(Get({.name = "b", .only_looks = true}));
  EXPECT_EQ(pool_->Loaded().at(0).expires, expires);

  ASSERT_OK(Get({.name = "b", .keep_alive = absl::Milliseconds(1)}));
  EXPECT_TRUE(Reaches("+a -a +b -b"));
}

TEST_F(ModelPoolTest, UnloadingWaitsForOpenRequests) {
  Open({});
  Lease lease = Get({"a"});
  ASSERT_OK(pool_->Unload({"a"}));
  ASSERT_OK(pool_->Unload({"b"}));
  EXPECT_EQ(pool_->Loaded().size(), 1);
  lease = nullptr;
  EXPECT_TRUE(Reaches("+a -a"));
}

TEST_F(ModelPoolTest, ABusyModelCannotStarveAnother) {
  Open({.loaded_models = 1});
  Lease first = Get({"a"});
  std::future<Lease> second = Queue({"b"});
  ASSERT_TRUE(Eventually([&] { return MustWait({"a"}); }));
  std::future<Lease> third = Queue({"a"});
  EXPECT_EQ(rig_.History(), "+a");
  first = nullptr;
  EXPECT_OK(second.get());
  EXPECT_OK(third.get());
  EXPECT_EQ(rig_.History(), "+a -a +b -b +a");
}

TEST_F(ModelPoolTest, ARequestThatGivesUpFreesTheModelInItsWay) {
  Open({.loaded_models = 1});
  const Lease busy = Get({"a"});
  const Lease hung_up = pool_->Acquire({"b"}, [&] { return !MustWait({"a"}); });
  EXPECT_TRUE(absl::IsCancelled(hung_up.status()));
  EXPECT_OK(Get({"a"}));
  EXPECT_EQ(rig_.History(), "+a");
}

TEST_F(ModelPoolTest, OneLoadServesAllWhoWaitAndTheQueueHasALimit) {
  Open({.waiting_requests = 2, .keep_alive = absl::ZeroDuration()});
  rig_.state = EngineState::kLoading;
  std::future<Lease> first = Queue({"a"});
  std::future<Lease> second = Queue({"a"});
  EXPECT_THAT(MessageOf(Get({"a"})), HasSubstr("OLLAMA_MAX_QUEUE"));
  rig_.state = EngineState::kReady;
  EXPECT_OK(first.get());
  EXPECT_OK(second.get());
  EXPECT_TRUE(Reaches("+a -a"));
}

TEST_F(ModelPoolTest, AModelThatCannotLoadCostsTheOthersNothing) {
  Open({});
  EXPECT_THAT(MessageOf(Get({})), HasSubstr("must name one"));
  ASSERT_OK(Get({"a"}));
  EXPECT_TRUE(absl::IsNotFound(Get({"absent"}).status()));
  EXPECT_THAT(MessageOf(Get({"enormous"})), HasSubstr("too large"));
  ASSERT_OK_AND_ASSIGN(const ModelLease latest, Get({}));
  EXPECT_EQ(latest->name(), "a");
  EXPECT_EQ(rig_.History(), "+a");
}

TEST_F(ModelPoolTest, AFailedModelIsLoadedAnewWhenItIsNextAskedFor) {
  Open({});
  rig_.state = EngineState::kFailed;
  EXPECT_THAT(MessageOf(Get({"a"})), HasSubstr("no card"));
  rig_.state = EngineState::kReady;
  ASSERT_OK(Get({"a"}));
  rig_.state = EngineState::kFailed;
  EXPECT_TRUE(Reaches("+a -a +a -a"));
  EXPECT_OK(pool_->Health());
}

TEST_F(ModelPoolTest, ALoadThatHangsIsGivenUp) {
  Open({.load_timeout = absl::Milliseconds(1)});
  rig_.state = EngineState::kLoading;
  EXPECT_THAT(MessageOf(Get({"a"})), HasSubstr("OLLAMA_LOAD_TIMEOUT"));
  EXPECT_TRUE(Reaches("+a -a"));
}

TEST_F(ModelPoolTest, StoppingEndsWaitsAndAnswers) {
  Open({.loaded_models = 1});
  ASSERT_OK_AND_ASSIGN(const ModelLease busy, Get({"a"}));
  std::future<Lease> waiting = Queue({"b"});
  pool_->Stop();
  EXPECT_EQ(waiting.get().status(), StoppingError());
  EXPECT_EQ(Get({"a"}).status(), StoppingError());
  EXPECT_TRUE(busy->stopping());
}

TEST_F(ModelPoolTest, EveryRequestGetsItsModelAndMemoryIsNeverExceeded) {
  Open({.loaded_models = 2});
  std::vector<std::jthread> clients;
  clients.reserve(6);
  for (int seed = 0; seed < 6; ++seed) {
    clients.emplace_back([this, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 25; ++round) {
        const int which = random() % 4;
        ModelWish wish = {.name = std::string(which + 1, 'a' + which),
                          .context_tokens = 100 * (1 + random() % 2)};
        if (random() % 3 == 0) wish.keep_alive = absl::ZeroDuration();
        if (random() % 5 == 0) MustWait({"b"});
        ASSERT_OK_AND_ASSIGN(const ModelLease service, Get(wish));
        EXPECT_LE(pool_->Loaded().size(), 2);
        EXPECT_EQ(service->name(), wish.name);
        EXPECT_GE(service->engine().info().request_context,
                  wish.context_tokens);
      }
    });
  }
  clients.clear();
  pool_.reset();
  EXPECT_EQ(rig_.peak_bytes, kMemoryBytes);
  EXPECT_EQ(rig_.used_bytes, 0);
}

}  // namespace
}  // namespace motley

#include <algorithm>
#include <random>

#include "tests/scheduler/rig.h"

namespace motley {
namespace {

using ::testing::ElementsAre;

// One slot, whose pool holds one conversation.
constexpr Scheduler::Limits kHybrid = {.vocabulary = kVocabulary,
                                       .slots = 1,
                                       .pages = 128,
                                       .checkpoints = 64,
                                       .sequence_tokens = 128 * kPageTokens,
                                       .step_rows = 256,
                                       .host_pages = 1000,
                                       .page_bytes = 1,
                                       .state_bytes = 1000,
                                       .host_memory_lasts = true};

// Writes messages as a chat template does.
struct Chat {
  static inline const Tokens kOpening = {900, 901, 902};
  static constexpr int32_t kClosing = 903;

  Chat& Say(const Tokens& text) {
    starts.push_back(static_cast<int>(tokens.size()));
    tokens.insert(tokens.end(), kOpening.begin(), kOpening.end());
    tokens.insert(tokens.end(), text.begin(), text.end());
    tokens.push_back(kClosing);
    return *this;
  }
  void KeepMessages(int count) {
    tokens.resize(starts[count]);
    starts.resize(count);
  }
  TokenRequest Request(int max_tokens) const {
    Chat opened = *this;
    opened.Say({}).tokens.pop_back();
    return {.prompt = opened.tokens,
            .max_tokens = max_tokens,
            .message_starts = opened.starts};
  }

  Tokens tokens;
  std::vector<int> starts;
};

TEST(CacheTest, ReusesWholePagesAndOnHybridsOnlyUpToACheckpoint) {
  const struct {
    const char* name;
    int checkpoints, shared_tokens, tokens;
    bool use_cache;
    int want;
  } cases[] = {
      {"next turn", 0, 128, 150, true, 128},
      {"the same prompt still needs logits", 0, 128, 128, true, 96},
      {"an edit", 0, 70, 150, true, 64},
      {"switched off", 0, 128, 150, false, 0},
      {"hybrid, next turn with another ending", 2, 123, 150, true, 96},
      {"hybrid, an edit before the checkpoint", 2, 70, 150, true, 0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Rig rig(RoomyBut([&](auto& l) { l.checkpoints = c.checkpoints; }));
    rig.Submit({.prompt = Tokens(128, 1), .max_tokens = 0});
    rig.Drain();
    Tokens prompt(c.shared_tokens, 1);
    prompt.resize(c.tokens, 2);
    const auto client = rig.Submit({prompt, {}, 3, c.use_cache});
    rig.Drain();
    EXPECT_EQ(client->outcome->cached_tokens, c.want);
    EXPECT_EQ(rig.rows_sent, 128 + c.tokens - c.want + 2);
    EXPECT_EQ(client->answer, AnswerTo(prompt, 3));
  }
}

TEST(CacheTest, AHybridLearnsWherePromptsPart) {
  Rig rig(RoomyBut([](auto& l) { l.slots = 1, l.checkpoints = 2; }));
  std::vector<int> cached;
  for (int question = 2; question < 6; ++question) {
    Tokens prompt(100, 1);
    prompt.resize(200, question);
    const auto client = rig.Submit({prompt, {}, 3});
    rig.Drain();
    EXPECT_EQ(client->answer, AnswerTo(prompt, 3));
    cached.push_back(client->outcome->cached_tokens);
  }
  EXPECT_THAT(cached, ElementsAre(0, 0, 96, 96));
}

TEST(CacheTest, AgentsThatTakeTurnsOnOneSlotRedoAtMost64KnownTokens) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int n) { return static_cast<int>(random() % n); };
    int32_t word = kSpoken;
    const auto text = [&](int most) { return Tokens(1 + below(most), ++word); };
    Scheduler::Limits limits = kHybrid;
    limits.checkpoints *= seed % 4 > 0 ? 2 : 0;
    limits.step_rows = 1 + below(512);
    limits.draft_rows = limits.least_drafts = below(4);
    limits.model_drafts = true;
    Rig rig(limits);

    const Chat system = Chat().Say(text(1500));
    std::vector<Chat> agents(3, system);
    std::vector<Tokens> seen;
    for (int turn = 0; turn < 18; ++turn) {
      Chat& chat = agents[turn % 3];
      const int messages = static_cast<int>(chat.starts.size());
      // An edit, or with only the system prompt left, a new task.
      if (messages > 1 && below(3) == 0)
        chat.KeepMessages(1 + below(messages - 1));
      const TokenRequest request = chat.Say(text(200)).Request(below(200));
      int64_t known = 0;
      for (const Tokens& earlier : seen) {
        known =
            std::max(known, std::ranges::mismatch(earlier, request.prompt).in1 -
                                earlier.begin());
      }
      const auto client = rig.Ask(request);
      ASSERT_GE(client->outcome->cached_tokens, known - 64) << "turn " << turn;

      Tokens answer = client->answer;
      seen.push_back(request.prompt);
      seen.back().insert(seen.back().end(), answer.begin(), answer.end());
      // The history may drop the answer's thoughts, or trim its end.
      answer.resize(std::max<int64_t>(std::ssize(answer) - below(30), 0));
      chat.Say(below(3) == 0 ? text(50) : answer);
    }
  }
}

TEST(CacheTest, AHistoryThatComesWholeCanBeEditedAnywhere) {
  Chat whole;
  for (int message = 0; message < 14; ++message)
    whole.Say(Tokens(150, message));
  for (int kept = 1; kept < 14; ++kept) {
    Rig rig(kHybrid);
    rig.Ask(whole.Request(1));
    Chat edited = whole;
    edited.KeepMessages(kept);
    EXPECT_GE(rig.Ask(edited.Say({99}).Request(1))->outcome->cached_tokens,
              whole.starts[kept] + 3 - 64);
  }
}

TEST(CacheTest, ManyMessagesCostFewSteps) {
  Chat chat;
  for (int message = 0; message < 100; ++message) chat.Say(Tokens(35, message));
  for (const auto& [step_rows, most_steps] : {std::pair(512, 19), {4096, 5}}) {
    Scheduler::Limits limits = kHybrid;
    limits.step_rows = step_rows;
    Rig rig(limits);
    rig.Ask(chat.Request(0));
    EXPECT_LE(rig.scheduler.load().steps, most_steps);
  }
}

TEST(CacheTest, TheSystemPromptOutlastsALongConversationOnASmallShelf) {
  Scheduler::Limits limits = kHybrid;
  limits.checkpoints = 8;
  Rig rig(limits);
  Chat system = Chat().Say(Tokens(500, 5));
  Chat chat = system;
  for (int turn = 0; turn < 20; ++turn) {
    const int known = static_cast<int>(chat.tokens.size());
    const auto client = rig.Ask(chat.Say(Tokens(70, 6)).Request(90));
    EXPECT_GE(client->outcome->cached_tokens, turn == 0 ? 0 : known - 65);
    chat.Say(client->answer);
  }
  EXPECT_EQ(rig.Ask(system.Say({7}).Request(1))->outcome->cached_tokens, 480);
}

TEST(CacheTest, RequestsThatComeTogetherComputeTheirCommonStartOnce) {
  for (const int checkpoints : {0, 8}) {
    for (const int slots : {1, 4}) {
      Scheduler::Limits limits = kHybrid;
      limits.checkpoints = checkpoints;
      limits.slots = slots;
      limits.max_steps_in_flight = 3;
      Rig rig(limits);
      std::vector<std::shared_ptr<Client>> clients;
      for (int agent = 0; agent < 4; ++agent) {
        Tokens prompt(2000, 5);
        prompt.resize(2100, 6 + agent);
        clients.push_back(rig.Submit({prompt, {}, 5}));
        rig.Send();
      }
      rig.Drain();
      EXPECT_EQ(rig.rows_sent, 1984 + 4 * (116 + 4))
          << checkpoints << " checkpoints, " << slots << " slots";
      for (const auto& client : clients) {
        EXPECT_EQ(client->answer, AnswerTo(client->request.prompt, 5));
      }
    }
  }
}

TEST(CacheTest, ARequestThatWaitsForAnotherHoldsUpNobodyAndOutlivesIt) {
  Rig rig(RoomyBut([](auto& limits) { limits.max_steps_in_flight = 1; }));
  const auto first = rig.Submit({Tokens(290, 1), {}, 1});
  const auto second = rig.Submit({Tokens(290, 1), {}, 1});
  const auto other = rig.Submit({Tokens(10, 2), {}, 1});
  rig.Advance();
  EXPECT_TRUE(other->outcome);
  rig.scheduler.Cancel(first->id);
  rig.Drain();
  EXPECT_EQ(second->answer, AnswerTo(Tokens(290, 1), 1));
  EXPECT_EQ(second->outcome->cached_tokens, 32);
}

TEST(CacheTest, IdleConversationsSpillWithinTheBudgetAndTheStalestGo) {
  for (const auto& [host_pages, want] : {std::pair(0, Tokens{0, 0, 0}),
                                         {300, {0, 3168, 3168}},
                                         {400, {3168, 3168, 3168}}}) {
    Tokens cached;
    for (int wanted = 0; wanted < 3; ++wanted) {
      Scheduler::Limits limits = kHybrid;
      limits.host_pages = host_pages;
      limits.state_bytes = 0;
      Rig rig(limits);
      for (int i = 0; i < 4; ++i) rig.Ask({Tokens(3200, i), {}, 1});
      EXPECT_EQ(rig.scheduler.load().spilled_bytes, host_pages);
      const int got =
          rig.Ask({Tokens(3200, wanted), {}, 1})->outcome->cached_tokens;
      cached.push_back(got == 3168 ? got : 0);
    }
    EXPECT_EQ(cached, want) << host_pages;
  }
}

TEST(CacheTest, ARestartReplaysFromTheLastCheckpoint) {
  const struct {
    const char* name;
    int checkpoints, steps;
    bool lasts;
    int least_rows, most_rows;  // That are computed twice.
  } cases[] = {
      {"in the answer", 64, 300, true, 1, 64 + 3},
      {"in the prompt", 64, 11, true, 256, 1024 + 3 * 256},
      {"without a recurrent state", 0, 300, true, 1, 32 + 3},
      {"with other host memory", 64, 300, false, 3000, 3300},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Scheduler::Limits limits = kHybrid;
    limits.checkpoints = c.checkpoints;
    limits.host_memory_lasts = c.lasts;
    Rig rig(limits);
    const auto client = rig.Submit({Tokens(3000, 1), {}, 500});
    for (int step = 0; step < c.steps; ++step) rig.Advance();
    rig.Send();
    rig.Crash();
    rig.Drain();
    EXPECT_EQ(client->answer, AnswerTo(Tokens(3000, 1), 500));
    EXPECT_GE(rig.rows_sent - 3499, c.least_rows);
    EXPECT_LE(rig.rows_sent - 3499, c.most_rows);
  }
}

TEST(CheckpointShelfTest, KeepsWhatARequestHasYetToRestore) {
  const PrefixId shorter{1};
  const PrefixId longer{2};
  CheckpointShelf shelf(1);
  ASSERT_EQ(shelf.Claim(shorter, Occasion::kEnd, 0), 0);
  ASSERT_EQ(shelf.Borrow({shorter}), 0);
  // A second request starts beyond it, and the answer of a third goes past.
  shelf.Borrow({shorter, longer});
  shelf.Claim(shorter, Occasion::kAnswer, 1);
  shelf.Drop(shorter, Occasion::kAnswer);
  EXPECT_EQ(shelf.Claim(longer, Occasion::kAnswer, 2), kNoCheckpoint);
  shelf.GiveBack(0);
  EXPECT_EQ(shelf.Claim(longer, Occasion::kAnswer, 3), 0);
}

TEST(CacheTest, NothingIsReusedAfterANan) {
  Rig rig(kHybrid);
  const TokenRequest request = {Tokens(600, 1), {}, 1};
  rig.Ask(request);
  const auto spoiled = rig.Submit({Tokens(600, 2)});
  rig.Send();
  const Step step = std::exchange(rig.in_flight, {}).front();
  ASSERT_EQ(step.sequences.front().output_rows, 0);
  ASSERT_OK(rig.scheduler.Complete(
      {step.epoch,
       step.id,
       {{.error_code = absl::StatusCode::kInternal, .error = "NaN"}}}));
  EXPECT_EQ(spoiled->outcome->error, absl::InternalError("NaN"));
  EXPECT_EQ(rig.Ask(request)->outcome->cached_tokens, 0);
  EXPECT_EQ(rig.Ask(request)->outcome->cached_tokens, 576);
}

}  // namespace
}  // namespace motley

// A model whose next token is a hash of all that it finds in its pages and its
// recurrent state. Any slip in the scheduler's books changes the answer.

#ifndef MOTLEY_TESTS_SCHEDULER_MOCK_MODEL_H_
#define MOTLEY_TESTS_SCHEDULER_MOCK_MODEL_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <iterator>
#include <vector>

#include "coordinator/scheduler/scheduler.h"
#include "gtest/gtest.h"

namespace motley {

using Tokens = std::vector<int32_t>;

inline constexpr int kVocabulary = 1000;
// An answer has so few different tokens that it often repeats itself.
inline constexpr int kSpoken = 3;

inline uint32_t Mix(uint32_t hash, uint32_t value) {
  return (hash ^ hash >> 13) * 2654435761U + value + 1;
}

inline int32_t TokenAfter(uint32_t hash) {
  return static_cast<int32_t>((hash >> 8) % kSpoken);
}

// An embedding is one float, and counts as the token of that value.
inline Tokens SeenIn(const TokenRequest& request) {
  Tokens seen = request.prompt;
  for (const auto& [first_token, image] : request.images) {
    std::ranges::copy(image->embeddings, seen.begin() + first_token);
  }
  return seen;
}

// What the mock model says when nothing is in its way.
inline Tokens AnswerTo(const Tokens& prompt, int count) {
  uint32_t hash = 0;
  for (const int32_t token : prompt) hash = Mix(hash, token);
  Tokens answer(count);
  for (int32_t& token : answer) {
    token = TokenAfter(hash);
    hash = Mix(hash, token);
  }
  return answer;
}

// And what is read out of it: one float a token.
inline float VectorOf(uint32_t hash) { return static_cast<float>(hash >> 8); }

inline std::vector<float> VectorsOf(const Tokens& prompt, int first) {
  std::vector<float> vectors;
  for (uint32_t hash = 0; const int32_t token : prompt) {
    hash = Mix(hash, token);
    vectors.push_back(VectorOf(hash));
  }
  return {vectors.begin() + first, vectors.end()};
}

class MockModel {
 public:
  explicit MockModel(const Scheduler::Limits& limits)
      : limits_(limits),
        pages_(limits.pages),
        slots_(limits.slots),
        host_pages_(limits.host_pages),
        checkpoints_(limits.checkpoints) {}

  // New workers, which may get the old ones' host memory. All that the `torn`
  // steps were to write there is garbage.
  void Crash(const std::deque<Step>& torn) {
    std::ranges::fill(pages_, kGarbage);
    std::ranges::fill(slots_, Slot{.state = 1});
    for (const Step& step : torn) {
      for (const PageCopy& copy : step.copies) {
        if (copy.to == PageCopy::To::kHost)
          host_pages_[copy.host_page] = kGarbage;
      }
      for (const StepSequence& s : step.sequences) {
        if (s.save_checkpoint != kNoCheckpoint)
          checkpoints_[s.save_checkpoint] = 1;
      }
    }
    if (!limits_.host_memory_lasts) *this = MockModel(limits_);
  }

  StepResult Run(const Step& step) {
    Copy(step.copies);
    for (const StepSequence& s : step.sequences) Begin(s);
    auto row = step.rows.begin();
    const float* embedding = step.activations.data();
    int drafts = 0;
    int logit_rows = 0;
    for (const StepSequence& s : step.sequences) {
      Slot& slot = slots_[s.slot];
      const int end = s.first_index + s.rows;
      for (int i = s.first_index; i < end; ++i, ++row) {
        const int32_t token = row->token == kEmbeddedRow
                                  ? static_cast<int32_t>(*embedding++)
                                  : row->token;
        Cached(slot, i) = token;
        if (i < end - s.draft_rows) {
          slot.state = Mix(slot.state, token);
        } else {
          slot.log.push_back(token);
        }
      }
      EXPECT_LE(std::max(s.draft_rows, s.wanted_drafts), limits_.draft_rows);
      EXPECT_LE(end + s.wanted_drafts, limits_.sequence_tokens);
      drafts += s.draft_rows;
      logit_rows += s.readout == Readout::kLogits ? s.readout_rows : 0;
    }
    EXPECT_EQ(embedding, step.activations.data() + step.activations.size());
    EXPECT_LE(drafts, kMaxDrafts);
    EXPECT_LE(logit_rows, limits_.logit_rows);

    StepResult result = {step.epoch, step.id};
    for (const StepSequence& s : step.sequences) {
      result.sequences.push_back(Conclude(s));
    }
    return result;
  }

 private:
  using Page = std::array<int32_t, kPageTokens>;
  static constexpr Page kGarbage = {-2};

  struct Slot {
    Tokens table;
    uint32_t state = 0;
    Tokens log;
  };

  void Copy(const std::vector<PageCopy>& copies) {
    for (const auto& [to, page, host_page] : copies) {
      EXPECT_LE(std::ranges::count(copies, page, &PageCopy::page), 3);
      if (to == PageCopy::To::kHost) {
        host_pages_.at(host_page) = pages_.at(page);
      } else {
        pages_.at(page) = host_pages_.at(host_page);
      }
    }
  }

  void Begin(const StepSequence& s) {
    Slot& slot = slots_.at(s.slot);
    slot.table.resize(s.first_page);
    std::ranges::copy(s.pages, std::back_inserter(slot.table));
    if (s.first_index == 0) slot.state = 0;
    if (s.restore_checkpoint != kNoCheckpoint) {
      slot.state = checkpoints_.at(s.restore_checkpoint);
    }
    for (int i = 0; i < s.accepted_drafts; ++i) {
      slot.state = Mix(slot.state, slot.log.at(i));
    }
    slot.log.clear();
  }

  SequenceResult Conclude(const StepSequence& s) {
    Slot& slot = slots_[s.slot];
    SequenceResult result;
    int index = 0;
    uint32_t hash = 0;
    for (const int end = s.first_index + s.rows - s.draft_rows; index < end;) {
      hash = Mix(hash, Cached(slot, index++));
      if (index > end - s.readout_rows)
        result.readout.push_back(VectorOf(hash));
    }
    EXPECT_TRUE(checkpoints_.empty() || slot.state == hash);
    if (s.save_checkpoint != kNoCheckpoint) {
      checkpoints_.at(s.save_checkpoint) = slot.state;
    }
    for (int i = 0; i < s.output_rows; ++i) {
      const int32_t token = TokenAfter(hash);
      result.tokens.push_back({token});
      hash = Mix(hash, token);
      if (i == s.draft_rows || Cached(slot, index) != token) break;
      ++index;
    }
    // The drafter is right four times in five, and writes where it has no
    // business to unless it was given pages.
    for (int i = 0; i < s.wanted_drafts; ++i) {
      result.drafts.push_back(hash % 5 == 0 ? kSpoken : TokenAfter(hash));
      hash = Mix(hash, result.drafts.back());
      Cached(slot, index + i) = -1;
    }
    return result;
  }

  int32_t& Cached(const Slot& slot, int index) {
    return pages_.at(slot.table.at(index / kPageTokens))[index % kPageTokens];
  }

  Scheduler::Limits limits_;
  std::vector<Page> pages_;
  std::vector<Slot> slots_;
  std::vector<Page> host_pages_;
  std::vector<uint32_t> checkpoints_;
};

}  // namespace motley

#endif  // MOTLEY_TESTS_SCHEDULER_MOCK_MODEL_H_

// What kernels work on. These are plain views: they own nothing, and every
// pointer in them is to the memory of one backend's device. Their functions
// are constexpr, which lets a card's code call them.

#ifndef MOTLEY_KERNELS_OPERANDS_H_
#define MOTLEY_KERNELS_OPERANDS_H_

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "base/range.h"
#include "base/units.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

// Tokens in a page of the key-value cache.
inline constexpr int kPageTokens = 32;

// Steps of up to so many rows are bound by reading weights, not by arithmetic.
inline constexpr int kDecodeRows = 8;
// Of all sequences in a step. So checking them is still such a step.
inline constexpr int kMaxDrafts = kDecodeRows - 1;

// Shapes that every backend can rely on. Models are checked against them.
inline constexpr int kMaxHeadSize = 512;
inline constexpr int kMaxConvTaps = 8;
inline constexpr int kMaxDeltaHeadSize = 256;
inline constexpr int kDeltaHeadMultiple = 8;

// The most that one stage's steps ask of a backend.
struct WorkBounds {
  int rows = 0;
  int sequences = 0;                 // Or draws, if there are more of those.
  int64_t input_values_per_row = 0;  // That go into one product.
  int64_t matrix_weights = 0;        // Of one matrix, or one expert's.
  int vocabulary = 0;                // 0 if the stage does not sample.
  int width = 0;                     // Of the residual stream.
};

// Rows of floats with no gaps between them.
template <typename Float>
struct BasicMatrix {
  template <std::same_as<const Float> Const>
  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts.
  constexpr operator BasicMatrix<Const>() const {
    return {data, rows, cols};
  }

  constexpr int64_t size() const { return int64_t{rows} * cols; }
  constexpr Float* row(int index) const { return data + int64_t{index} * cols; }
  constexpr BasicMatrix Rows(Range range) const {
    return {row(range.begin), range.size(), cols};
  }
  // The same values cut into shorter rows, such as one row a head.
  constexpr BasicMatrix WithCols(int new_cols) const {
    return {data, static_cast<int>(size() / new_cols), new_cols};
  }

  Float* data = nullptr;
  int rows = 0;
  int cols = 0;
};
using Matrix = BasicMatrix<float>;
using ConstMatrix = BasicMatrix<const float>;

// One matrix, or one for each expert, in the layout that its backend chose.
// It turns `cols` inputs into `rows` outputs.
struct Weights {
  TensorType type = TensorType::kF32;
  const std::byte* data = nullptr;
  int matrices = 0;
  int rows = 0;
  int cols = 0;
};

// One of several products that share an input.
struct Product {
  Weights weights;
  Matrix out;
  bool accumulate = false;  // Add to `out` instead of replacing it.
};

// What one member of a group adds to a sum: some columns of every row.
struct Contribution {
  constexpr Range cols() const { return {first_col, first_col + part.cols}; }

  Matrix part;  // May be empty.
  int first_col = 0;
  bool posted = true;  // False if no other member wants it.
};

enum class Activation : uint8_t {
  kSigmoid,
  kSilu,
  kGeluShare,  // The factor that turns x into the tanh form of GELU(x).
};

// kGeluShare is the sigmoid of this.
template <typename Float>
constexpr Float GeluLogit(Float x) {
  return x * (1.5957691216F + 0.0713548163F * x * x);
}

// The rows that one sequence has in a step.
struct SequenceRows {
  constexpr int first_draft() const { return rows.end - drafts; }

  Range rows;
  int32_t slot = 0;
  // The first row's index in the sequence. At 0, the slot's state starts anew.
  int32_t first_index = 0;

  // So many of the last rows, but never all, may turn out wrong. They leave the
  // recurrent state alone, and what they would do to it is logged behind it.
  int32_t drafts = 0;
  // So many of the last step's drafts were right. They enter the state first.
  int32_t accepted = 0;
  // Which of the slot's two logs has those. New drafts go to the other.
  int32_t log = 0;
};

// Whose rows a step holds, and where their caches are.
struct Batch {
  const SequenceRows* sequences = nullptr;
  int sequence_count = 0;
  const int32_t* page_tables = nullptr;  // [slots, pages_per_slot]
  int pages_per_slot = 0;
  // Unless it is 0, every row attends to so many tokens from its sequence's
  // start, also those after its own. That is how an image is read.
  int visible_tokens = 0;
};

// A row's place in time, height and width. For text the three are equal.
struct Position {
  bool operator==(const Position&) const = default;

  int32_t axes[3] = {};
};

// Pair j of a head turns by position.axes[axis] * frequency, and is multiplied
// by `length`.
struct RotaryPair {
  float frequency = 0;
  int32_t axis = 0;
  float length = 1;
};

enum class Pairing : uint8_t {
  kAdjacent,  // Pair j is (2j, 2j + 1).
  kHalves,    // Pair j is (j, j + pairs).
};

// Each is kF16, kQ8_0 or kQ4_0. A quantised block is 32 values of one head.
struct CacheTypes {
  bool operator==(const CacheTypes&) const = default;

  TensorType keys = TensorType::kF16;
  TensorType values = TensorType::kF16;
};

// One layer's keys and values. A page holds kPageTokens of each for every head;
// the order within a head's part is the backend's own.
struct KvCache {
  // Heads are padded, so that a backend can keep them in whole vectors.
  constexpr int padded_head_size() const {
    const bool halves =
        types.keys == TensorType::kF16 && types.values == TensorType::kF16;
    return RoundUp(head_size, halves ? 16 : 32);
  }
  // Of the keys, or of the values, that one head has in one page.
  constexpr int64_t part_bytes(TensorType type) const {
    const int64_t block_bytes = type == TensorType::kF16    ? 64
                                : type == TensorType::kQ8_0 ? 34
                                                            : 18;
    return block_bytes * kPageTokens / 32 * padded_head_size();
  }
  constexpr int64_t head_bytes() const {
    return part_bytes(types.keys) + part_bytes(types.values);
  }
  constexpr int64_t page_bytes() const { return head_bytes() * heads; }

  constexpr std::byte* keys(int page, int head) const {
    return pages + page * page_bytes() + head * head_bytes();
  }
  constexpr std::byte* values(int page, int head) const {
    return keys(page, head) + part_bytes(types.keys);
  }

  std::byte* pages = nullptr;
  int heads = 0;
  int head_size = 0;
  CacheTypes types;
};

// Which key head each value head of a delta net reads. Loading cannot turn one
// order into the other: a quantised block of the output's weights spans heads.
enum class HeadOrder : uint8_t {
  kTiled,    // 0 1 2 0 1 2
  kGrouped,  // 0 0 1 1 2 2
};

// What a draft would do to one head's memory M: M = decay * M + delta (x) key.
struct DeltaChange {
  // Of the room for one. It is a whole number of cache lines.
  static constexpr int Floats(int head_size) { return 2 * head_size + 16; }

  float* key = nullptr;
  float* delta = nullptr;
  float* decay = nullptr;
};

// One gated delta net's inputs for a step.
struct DeltaInputs {
  // In a slot's `state`, the logs follow the memories.
  constexpr DeltaChange Logged(float* state, int log, int draft,
                               int head) const {
    const int entry = (2 * draft + log) * value_heads + head;
    float* key = state + (value_heads * head_size * head_size +
                          entry * DeltaChange::Floats(head_size));
    return {key, key + head_size, key + head_size + head_size};
  }
  constexpr int KeyHeadOf(int value_head) const {
    return order == HeadOrder::kTiled ? value_head % key_heads
                                      : value_head * key_heads / value_heads;
  }

  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;
  float epsilon = 0;

  ConstMatrix qkv;    // Query heads, then key heads, then value heads.
  ConstMatrix alpha;  // [rows, value_heads]
  ConstMatrix beta;   // [rows, value_heads]
  const float* alpha_bias = nullptr;  // [value_heads]
  const float* decay_rate = nullptr;  // [value_heads], negative.
  HeadOrder order = HeadOrder::kTiled;
};

// In place of an expert: another device computes this route.
inline constexpr int32_t kElsewhere = -1;

struct Route {
  int32_t expert = 0;
  float weight = 0;
};

// The experts that each row goes to, the weightiest first.
struct Routes {
  constexpr int size() const { return rows * per_row; }
  constexpr Route* row(int index) const {
    return data + int64_t{index} * per_row;
  }
  constexpr Routes Rows(Range range) const {
    return {row(range.begin), range.size(), per_row};
  }

  Route* data = nullptr;
  int rows = 0;
  int per_row = 0;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_OPERANDS_H_

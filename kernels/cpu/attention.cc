#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/units.h"
#include "kernels/cpu/cache_strip.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu {
namespace {

constexpr int kSegmentTokens = 8 * kPageTokens;
constexpr int kTileQueries = 48;
constexpr int kPartialsPerThread = 4;
static_assert(kTileQueries <= kMaxTileInputs);
static_assert(kPageTokens % kPanelRows == 0);

// Where element (row, col) lies in a matrix of panels that is `cols` wide.
int PanelIndex(int row, int col, int cols) {
  return (row / kPanelRows * cols + col) * kPanelRows + row % kPanelRows;
}

// Where the strip starts that has a head's values from `first` on.
int StripOffset(TensorType type, int first) {
  return first / kCacheBlockValues * StripBytesOf(type);
}

// So many of a head's values are expanded at a time, for all tokens of a page.
constexpr int kExpandedValues = 4 * kCacheBlockValues;
struct alignas(64) ExpandedStrips {
  float floats[kExpandedValues * kPageTokens];
};

enum class Side : uint8_t { kKeys, kValues };

// Writes one token's key or value into a head's `part` of a page.
void StoreHead(const KernelSet& kernels, TensorType type, Side side,
               const float* head, int size, int token, std::byte* part) {
  if (type == TensorType::kF16) {
    Half halves[kMaxHeadSize];
    kernels.round_to_half(head, size, halves);
    for (int i = 0; i < size; ++i) {
      const int at = side == Side::kKeys ? PanelIndex(token, i, size)
                                         : PanelIndex(i, token, kPageTokens);
      reinterpret_cast<Half*>(part)[at] = halves[i];
    }
    return;
  }
  const int bytes = CodeBytesOf(type);
  for (int first = 0; first < size; first += kCacheBlockValues) {
    const CacheBlock block(type, head + first, size - first);
    std::byte* strip = part + StripOffset(type, first);
    reinterpret_cast<Half*>(strip)[token] = block.scale;
    for (int i = 0; i < bytes; ++i) {
      const int at =
          side == Side::kKeys ? i * kPageTokens + token : token * bytes + i;
      strip[kStripScaleBytes + at] = std::byte{
          type == TensorType::kQ8_0 ? block.codes[i] : block.Nibbles(i)};
    }
  }
}

}  // namespace

// Queries of one sequence that read the same head of the cache.
struct Attention::QueryTile {
  int segments() const {
    return DivideRoundingUp(visible[count - 1], kSegmentTokens);
  }
  // How many of a segment's tokens query `q` sees.
  int VisibleIn(int segment, int q) const {
    return std::clamp(visible[q] - segment * kSegmentTokens, 0, kSegmentTokens);
  }

  const int32_t* pages;
  int head;
  int count;
  const float* queries[kTileQueries];
  float* outputs[kTileQueries];
  int visible[kTileQueries];          // Never falling.
  SoftmaxTerms merged[kTileQueries];  // Of the segments so far.
};

// One tile's attention to one segment, not yet divided by its sums.
struct alignas(64) Attention::Partial {
  float shares[kTileQueries][kSegmentTokens];
  float values[kTileQueries * kMaxHeadSize];
  SoftmaxTerms terms[kTileQueries];
};

Attention::Attention(const KernelSet& kernels, ThreadPool& pool)
    : kernels_(kernels),
      pool_(pool),
      partials_(static_cast<size_t>(pool.threads()) * kPartialsPerThread) {}

Attention::~Attention() = default;

void Attention::Store(const Batch& batch, ConstMatrix keys, ConstMatrix values,
                      const KvCache& cache) {
  const int size = cache.head_size;
  const auto store = [&](int row, int page, int token) {
    for (int head = 0; head < cache.heads; ++head) {
      const int source = row * cache.heads + head;
      StoreHead(kernels_, cache.types.keys, Side::kKeys,
                keys.WithCols(size).row(source), size, token,
                cache.keys(page, head));
      StoreHead(kernels_, cache.types.values, Side::kValues,
                values.WithCols(size).row(source), size, token,
                cache.values(page, head));
    }
  };
  for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
    const int32_t* pages = &batch.page_tables[s.slot * batch.pages_per_slot];
    pool_.ForRanges(s.rows.size(), keys.cols, [&](Range part) {
      for (int i = part.begin; i < part.end; ++i) {
        const int index = s.first_index + i;
        store(s.rows.begin + i, pages[index / kPageTokens],
              index % kPageTokens);
      }
    });
  }
}

void Attention::Attend(const Batch& batch, ConstMatrix queries,
                       const KvCache& cache, Matrix out) {
  CutIntoTiles(batch, queries, cache, out);
  if (tiles_.size() >= partials_.size()) {
    AttendByTile(cache);
  } else {
    AttendBySegment(cache);
  }
}

void Attention::CutIntoTiles(const Batch& batch, ConstMatrix queries,
                             const KvCache& cache, Matrix out) {
  const int size = cache.head_size;
  const int heads = queries.cols / size;
  const int group = heads / cache.heads;
  tiles_.clear();
  for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
    for (int head = 0; head < cache.heads; ++head) {
      for (int i = 0; i < s.rows.size() * group; ++i) {
        if (i % kTileQueries == 0) {
          tiles_.push_back(
              {.pages = &batch.page_tables[s.slot * batch.pages_per_slot],
               .head = head});
        }
        QueryTile& tile = tiles_.back();
        const int at =
            (s.rows.begin + i / group) * heads + head * group + i % group;
        tile.queries[tile.count] = queries.WithCols(size).row(at);
        tile.outputs[tile.count] = out.WithCols(size).row(at);
        tile.visible[tile.count++] = batch.visible_tokens > 0
                                         ? batch.visible_tokens
                                         : s.first_index + i / group + 1;
      }
    }
  }
}

void Attention::AttendByTile(const KvCache& cache) {
  const int count = static_cast<int>(tiles_.size());
  pool_.ParallelFor(count, [&](int index, int thread) {
    // Later rows see more, and the longest tasks should not come last.
    QueryTile& tile = tiles_[count - 1 - index];
    for (int segment = 0; segment < tile.segments(); ++segment) {
      Compute(tile, cache, segment, partials_[thread]);
      Merge(partials_[thread], segment, cache, tile);
    }
  });
}

// With too few tiles to go round, as in decoding, the threads share out each
// tile's segments, as many at a time as there are partials.
void Attention::AttendBySegment(const KvCache& cache) {
  struct Piece {
    QueryTile* tile;
    int segment;
  };
  std::vector<Piece> pieces;
  pieces.reserve(partials_.size());
  const auto flush = [&] {
    pool_.ParallelFor(std::ssize(pieces), [&](int i, int /*thread*/) {
      Compute(*pieces[i].tile, cache, pieces[i].segment, partials_[i]);
    });
    pool_.ParallelFor(std::ssize(tiles_), [&](int t, int /*thread*/) {
      for (size_t i = 0; i < pieces.size(); ++i) {
        if (pieces[i].tile != &tiles_[t]) continue;
        Merge(partials_[i], pieces[i].segment, cache, tiles_[t]);
      }
    });
    pieces.clear();
  };
  for (QueryTile& tile : tiles_) {
    for (int segment = 0; segment < tile.segments(); ++segment) {
      if (pieces.size() == partials_.size()) flush();
      pieces.push_back({&tile, segment});
    }
  }
  flush();
}

void Attention::Compute(const QueryTile& tile, const KvCache& cache,
                        int segment, Partial& partial) const {
  const int size = cache.head_size;
  const int padded = cache.padded_head_size();
  const int tokens = tile.VisibleIn(segment, tile.count - 1);
  const int32_t* pages = &tile.pages[segment * kSegmentTokens / kPageTokens];

  const void* inputs[kTileQueries];
  float* outputs[kTileQueries];
  for (int q = 0; q < tile.count; ++q) {
    inputs[q] = tile.queries[q];
    outputs[q] = partial.shares[q];
    if (cache.types.keys == TensorType::kF16) continue;
    // The room for the sums of values is still free.
    float* query = &partial.values[q * padded];
    std::fill(std::copy_n(tile.queries[q], size, query), query + padded, 0);
    kernels_.hadamard(padded, query);
    inputs[q] = query;
  }
  for (int at = 0; at < tokens; at += kPageTokens) {
    MultiplyKeys(cache, cache.keys(pages[at / kPageTokens], tile.head),
                 {.rows = std::min(kPageTokens, tokens - at),
                  .inputs = inputs,
                  .outputs = outputs,
                  .count = tile.count,
                  .first_output = at});
  }

  // A token that a query must not see gets a share of zero, and adding zero
  // changes no bit.
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int q = 0; q < tile.count; ++q) {
    const int visible = tile.VisibleIn(segment, q);
    partial.terms[q] = kernels_.exponentiate(scale, visible, partial.shares[q]);
    std::fill_n(partial.shares[q] + visible, tokens - visible, 0);
    outputs[q] = &partial.values[q * padded];
  }

  for (int at = 0; at < tokens; at += kPageTokens) {
    for (int q = 0; q < tile.count; ++q) inputs[q] = &partial.shares[q][at];
    MultiplyValues(cache, cache.values(pages[at / kPageTokens], tile.head),
                   {.cols = std::min(kPageTokens, tokens - at),
                    .inputs = inputs,
                    .outputs = outputs,
                    .count = tile.count,
                    .accumulate = at > 0});
  }
  if (cache.types.values != TensorType::kF16) {
    kernels_.hadamard(tile.count * padded, partial.values);
  }
}

// `product` lacks its panels and its columns.
void Attention::MultiplyKeys(const KvCache& cache, const std::byte* keys,
                             Tile product) const {
  const TensorType type = cache.types.keys;
  if (type == TensorType::kF16) {
    product.panels = keys;
    product.cols = cache.head_size;
    product.panel_bytes = product.cols * kPanelRows * int64_t{sizeof(Half)};
    return kernels_.multiply_floats(type, product);
  }
  ExpandedStrips panels;
  const void* const* queries = product.inputs;
  const void* inputs[kTileQueries];
  product.panels = reinterpret_cast<const std::byte*>(panels.floats);
  product.inputs = inputs;
  for (int col = 0; col < cache.head_size; col += kExpandedValues) {
    product.cols = std::min(kExpandedValues, cache.padded_head_size() - col);
    product.panel_bytes = product.cols * kPanelRows * int64_t{sizeof(float)};
    product.accumulate = col > 0;
    for (int q = 0; q < product.count; ++q) {
      inputs[q] = static_cast<const float*>(queries[q]) + col;
    }
    kernels_.expand_keys(type, keys + StripOffset(type, col),
                         product.cols / kCacheBlockValues, panels.floats);
    kernels_.multiply_floats(TensorType::kF32, product);
  }
}

// `product` lacks its panels and its rows.
void Attention::MultiplyValues(const KvCache& cache, const std::byte* values,
                               Tile product) const {
  const TensorType type = cache.types.values;
  if (type == TensorType::kF16) {
    product.panels = values;
    product.panel_bytes = sizeof(Half[kPageTokens][kPanelRows]);
    product.rows = cache.head_size;
    return kernels_.multiply_floats(type, product);
  }
  ExpandedStrips panels;
  product.panels = reinterpret_cast<const std::byte*>(panels.floats);
  product.panel_bytes = sizeof(float[kPageTokens][kPanelRows]);
  for (int row = 0; row < cache.head_size; row += kExpandedValues) {
    product.rows = std::min(kExpandedValues, cache.padded_head_size() - row);
    product.first_output = row;
    kernels_.expand_values(type, values + StripOffset(type, row),
                           product.rows / kCacheBlockValues, panels.floats);
    kernels_.multiply_floats(TensorType::kF32, product);
  }
}

void Attention::Merge(const Partial& partial, int segment, const KvCache& cache,
                      QueryTile& tile) const {
  for (int q = 0; q < tile.count; ++q) {
    if (tile.VisibleIn(segment, q) == 0) continue;
    const SoftmaxTerms& added = partial.terms[q];
    SoftmaxTerms& merged = tile.merged[q];
    if (segment == 0) {
      merged = {added.largest, 0};
      std::fill_n(tile.outputs[q], cache.head_size, 0);
    }
    const float largest = std::max(merged.largest, added.largest);
    const float old_scale = std::exp(merged.largest - largest);
    const float new_scale = std::exp(added.largest - largest);
    merged = {largest, merged.sum * old_scale + added.sum * new_scale};
    const float divisor = tile.VisibleIn(segment + 1, q) == 0 ? merged.sum : 1;
    kernels_.blend(&partial.values[q * cache.padded_head_size()],
                   new_scale / divisor, cache.head_size, old_scale / divisor,
                   tile.outputs[q]);
  }
}

}  // namespace motley::cpu

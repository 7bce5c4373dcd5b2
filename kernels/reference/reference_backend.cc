#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "base/progress.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cache_block.h"
#include "kernels/quant/half.h"
#include "kernels/reference/scalar_math.h"

namespace motley {
namespace {

using reference::Activate;
using reference::Dot;

void Softmax(std::vector<double>& x) {
  const double largest = *std::ranges::max_element(x);
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - largest);
  for (double& value : x) value /= sum;
}

// Calls `visit(slot, row, index in its sequence)` for each row, in order.
template <typename Visitor>
void ForEachRow(const Batch& batch, Visitor visit) {
  for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
    for (int i = 0; i < s.rows.size(); ++i) {
      visit(s.slot, s.rows.begin + i, s.first_index + i);
      NoteProgress();
    }
  }
}

// Multiplies the rows `in` by one of the product's matrices.
void Multiply(ConstMatrix in, const Product& product, int matrix, Matrix out) {
  const Weights& w = product.weights;
  std::vector<float> weights(w.cols);
  for (int r = 0; r < w.rows; ++r) {
    const int64_t stored_row = int64_t{matrix} * w.rows + r;
    Dequantize(w.type, w.data + stored_row * BytesOf(w.type, w.cols), weights);
    for (int t = 0; t < in.rows; ++t) {
      const double start = product.accumulate ? out.row(t)[r] : 0;
      out.row(t)[r] =
          static_cast<float>(start + Dot(in.row(t), weights.data(), w.cols));
    }
    NoteProgress();
  }
}

struct CachedToken {
  std::byte* key;
  std::byte* value;
};

// A head's part of a page has a row for each token, laid out as in a file.
CachedToken Locate(const Batch& batch, const KvCache& cache, int slot,
                   int index, int head) {
  const int page =
      batch.page_tables[slot * batch.pages_per_slot + index / kPageTokens];
  const auto offset = [&](TensorType type) {
    return index % kPageTokens * cache.part_bytes(type) / kPageTokens;
  };
  return {cache.keys(page, head) + offset(cache.types.keys),
          cache.values(page, head) + offset(cache.types.values)};
}

void WriteHead(TensorType type, const float* head, int size, std::byte* out) {
  if (type == TensorType::kF16) {
    for (int i = 0; i < size; ++i) {
      reinterpret_cast<Half*>(out)[i] = ToHalf(head[i]);
    }
    return;
  }
  for (int first = 0; first < size; first += kCacheBlockValues) {
    const CacheBlock block(type, head + first, size - first);
    std::memcpy(out, &block.scale, sizeof block.scale);
    out += sizeof block.scale;
    if (type == TensorType::kQ8_0) {
      for (const uint8_t code : block.codes) {
        *out++ = static_cast<std::byte>(code - ZeroCodeOf(type));
      }
    } else {
      for (int i = 0; i < kCacheBlockValues / 2; ++i) {
        *out++ = std::byte{block.Nibbles(i)};
      }
    }
  }
}

// Undoes WriteHead(), but for its rounding. `head` is padded.
void ReadHead(TensorType type, const std::byte* in, std::span<float> head) {
  Dequantize(type, in, head);
  if (type == TensorType::kF16) return;
  for (size_t first = 0; first < head.size(); first += kCacheBlockValues) {
    Hadamard(&head[first]);
  }
}

}  // namespace

absl::StatusOr<std::byte*> ReferenceBackend::Allocate(int64_t bytes) {
  // Large chunks let small tensors share huge pages. A chunk's unused end is
  // never touched, so it takes no memory.
  constexpr int64_t kChunkBytes = 256 * kMiB;
  bytes = RoundUp(bytes, 64);
  if (bytes > std::ssize(unused_)) {
    ASSIGN_OR_RETURN(chunks_.emplace_back(),
                     MappedMemory::Anonymous(std::max(bytes, kChunkBytes)));
    unused_ = absl::MakeSpan(chunks_.back().data(), chunks_.back().size());
  }
  std::byte* memory = unused_.data();
  unused_.remove_prefix(bytes);
  return memory;
}

absl::StatusOr<Weights> ReferenceBackend::LoadWeights(
    const WeightSource& source) {
  ASSIGN_OR_RETURN(std::byte * next, Allocate(source.bytes()));
  const Weights weights = {source.type, next, source.matrices, source.rows(),
                           source.cols};
  for (int m = 0; m < weights.matrices; ++m) {
    for (int r = 0; r < weights.rows; ++r) {
      next = std::copy_n(source.row(m, r), source.row_bytes(), next);
    }
  }
  return weights;
}

absl::Status ReferenceBackend::ReserveWorkspace(const WorkBounds& /*bounds*/) {
  return absl::OkStatus();
}

absl::Status ReferenceBackend::Join(Group& group) {
  group_ = &group;
  return absl::OkStatus();
}

void ReferenceBackend::Upload(const void* host, int64_t bytes, void* device) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}

void ReferenceBackend::Download(const void* device, int64_t bytes, void* host) {
  if (bytes > 0) std::memcpy(host, device, bytes);
}

void ReferenceBackend::GatherRows(ConstMatrix in, const int32_t* rows,
                                  Matrix out) {
  for (int t = 0; t < out.rows; ++t) {
    std::copy_n(in.row(rows[t]), in.cols, out.row(t));
  }
}

void ReferenceBackend::Clear(Matrix x) { std::fill_n(x.data, x.size(), 0); }

void ReferenceBackend::RmsNorm(ConstMatrix in, const float* weight,
                               float epsilon, Matrix out) {
  for (int t = 0; t < in.rows; ++t) {
    const float* x = in.row(t);
    const double rms = std::sqrt(Dot(x, x, in.cols) / in.cols + epsilon);
    for (int i = 0; i < in.cols; ++i) {
      out.row(t)[i] = static_cast<float>(weight[i] * (x[i] / rms));
    }
  }
}

void ReferenceBackend::LayerNorm(ConstMatrix in, const float* weight,
                                 const float* bias, float epsilon, Matrix out) {
  for (int t = 0; t < in.rows; ++t) {
    const float* x = in.row(t);
    const double mean = std::accumulate(x, x + in.cols, 0.0) / in.cols;
    for (int i = 0; i < in.cols; ++i) {
      out.row(t)[i] = static_cast<float>(x[i] - mean);
    }
  }
  ReferenceBackend::RmsNorm(out, weight, epsilon, out);
  ReferenceBackend::AddBias(bias, out);
}

void ReferenceBackend::MatMul(ConstMatrix in,
                              std::initializer_list<Product> products) {
  for (const Product& product : products) Multiply(in, product, 0, product.out);
}

void ReferenceBackend::AddBias(const float* bias, Matrix x) {
  for (int t = 0; t < x.rows; ++t) {
    for (int i = 0; i < x.cols; ++i) x.row(t)[i] += bias[i];
  }
}

void ReferenceBackend::Gate(Activation activation, ConstMatrix gate, Matrix x) {
  for (int t = 0; t < x.rows; ++t) {
    for (int i = 0; i < x.cols; ++i) {
      x.row(t)[i] *=
          static_cast<float>(Activate(activation, gate.row(t)[i % gate.cols]));
    }
  }
}

void ReferenceBackend::ComputeTurns(const Position* positions,
                                    const RotaryPair* pairs, Matrix turns) {
  for (int t = 0; t < turns.rows; ++t) {
    float* turn = turns.row(t);
    for (const RotaryPair& pair : std::span(pairs, turns.cols / 2)) {
      // In float, as the models were trained.
      const float angle =
          static_cast<float>(positions[t].axes[pair.axis]) * pair.frequency;
      *turn++ = pair.length * std::cos(angle);
      *turn++ = pair.length * std::sin(angle);
    }
  }
}

void ReferenceBackend::Rotate(ConstMatrix turns, Pairing pairing, int head_size,
                              Matrix x) {
  const int pairs = turns.cols / 2;
  const int stride = pairing == Pairing::kAdjacent ? 2 : 1;
  const int partner = pairing == Pairing::kAdjacent ? 1 : pairs;
  for (int t = 0; t < x.rows; ++t) {
    for (int head = 0; head < x.cols; head += head_size) {
      float* first = x.row(t) + head;
      const float* turn = turns.row(t);
      for (int j = 0; j < pairs; ++j, first += stride, turn += 2) {
        const float a = first[0];
        const float b = first[partner];
        first[0] = a * turn[0] - b * turn[1];
        first[partner] = a * turn[1] + b * turn[0];
      }
    }
  }
}

void ReferenceBackend::StoreKv(const Batch& batch, ConstMatrix keys,
                               ConstMatrix values, const KvCache& cache) {
  const int size = cache.head_size;
  ForEachRow(batch, [&](int slot, int row, int index) {
    for (int head = 0; head < cache.heads; ++head) {
      const CachedToken cached = Locate(batch, cache, slot, index, head);
      WriteHead(cache.types.keys, &keys.row(row)[head * size], size,
                cached.key);
      WriteHead(cache.types.values, &values.row(row)[head * size], size,
                cached.value);
    }
  });
}

void ReferenceBackend::Attend(const Batch& batch, ConstMatrix queries,
                              const KvCache& cache, Matrix out) {
  const int size = cache.head_size;
  const int heads = queries.cols / size;
  std::vector<float> cached(cache.padded_head_size());
  ForEachRow(batch, [&](int slot, int row, int index) {
    const int seen =
        batch.visible_tokens > 0 ? batch.visible_tokens : index + 1;
    for (int head = 0; head < heads; ++head) {
      const auto token = [&](int at) {
        return Locate(batch, cache, slot, at, head / (heads / cache.heads));
      };
      const float* query = queries.WithCols(size).row(row * heads + head);
      std::vector<double> shares(seen);
      for (int at = 0; at < seen; ++at) {
        ReadHead(cache.types.keys, token(at).key, cached);
        shares[at] = Dot(query, cached.data(), size) / std::sqrt(size);
      }
      Softmax(shares);
      std::vector<double> sum(size);
      for (int at = 0; at < seen; ++at) {
        ReadHead(cache.types.values, token(at).value, cached);
        for (int i = 0; i < size; ++i) sum[i] += shares[at] * cached[i];
      }
      std::ranges::copy(sum, out.WithCols(size).row(row * heads + head));
    }
  });
}

void ReferenceBackend::ChooseRoutes(ConstMatrix logits, Routes routes) {
  for (int t = 0; t < logits.rows; ++t) {
    std::vector<double> shares(logits.row(t), logits.row(t) + logits.cols);
    Softmax(shares);
    const std::span chosen(routes.row(t), routes.per_row);
    float sum = 0;
    for (Route& route : chosen) {
      const auto best = std::ranges::max_element(shares);
      route = {static_cast<int32_t>(best - shares.begin()),
               static_cast<float>(*best)};
      sum += route.weight;
      *best = -1;
    }
    for (Route& route : chosen) route.weight /= sum;
  }
}

void ReferenceBackend::PlaceRoutes(Routes in, const int32_t* places,
                                   int32_t* uses, Routes out) {
  for (int i = 0; i < in.size(); ++i) {
    const auto [expert, weight] = in.data[i];
    if (uses != nullptr) ++uses[expert];
    out.data[i] = {places[expert], weight};
  }
}

void ReferenceBackend::ExpertMatMul(ConstMatrix in, Routes routes,
                                    std::initializer_list<Product> products) {
  const int routes_per_input = routes.size() / in.rows;
  for (const Product& product : products) {
    for (int i = 0; i < routes.size(); ++i) {
      if (routes.data[i].expert == kElsewhere) continue;
      const int input = i / routes_per_input;
      Multiply(in.Rows({input, input + 1}), product, routes.data[i].expert,
               product.out.Rows({i, i + 1}));
    }
  }
}

void ReferenceBackend::AddRouted(ConstMatrix results, Routes routes,
                                 Matrix out) {
  for (int i = 0; i < routes.size(); ++i) {
    if (routes.data[i].expert == kElsewhere) continue;
    float* sum = out.row(i / routes.per_row);
    for (int c = 0; c < out.cols; ++c) {
      sum[c] += routes.data[i].weight * results.row(i)[c];
    }
  }
}

void ReferenceBackend::Combine(const Contribution& own, Matrix sum) {
  const Board& board = group_->board();
  const uint32_t round = ++round_;
  const Matrix posted = own.posted ? own.part : Matrix{};
  std::copy_n(posted.data, posted.size(), board.slot(board.own, round));
  board.seats[board.own].cols[round % 2] = own.posted ? own.cols() : Range{};
  board.seats[board.own].floats[round % 2] = posted.size();
  group_->Arrive(round);
  group_->Await(round, [this] { Rest(); });
  if (sum.size() == 0) return;

  for (int m = 0; m < board.members; ++m) {
    const bool is_own = m == board.own;
    const Range cols = is_own ? own.cols() : board.seats[m].cols[round % 2];
    const float* part = is_own ? own.part.data : board.slot(m, round);
    for (int t = 0; t < sum.rows; ++t, part += cols.size()) {
      float* to = sum.row(t) + cols.begin;
      for (int i = 0; i < cols.size(); ++i) to[i] += part[i];
    }
  }
  Clear(own.part);
}

void ReferenceBackend::Sample(Matrix logits, absl::Span<Draw> draws) {
  for (int t = 0; t < logits.rows; ++t) DrawRow(sampler_, logits, t, draws[t]);
}

void ReferenceBackend::DrawRow(Sampler& sampler, ConstMatrix logits, int row,
                               Draw& draw) {
  draw.result = sampler.Sample(absl::MakeSpan(logits.row(row), logits.cols),
                               *draw.settings, draw.recent_tokens,
                               draw.position, draw.mask);
}

}  // namespace motley

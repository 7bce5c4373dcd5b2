// What happens to queries, keys and values before Attend().

#include <cmath>
#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

constexpr int kWarps = 4;

__device__ void RotatePair(ConstMatrix turns, Pairing pairing, int row,
                           int pair, float* head) {
  const bool adjacent = pairing == Pairing::kAdjacent;
  float* first = head + (adjacent ? 2 * pair : pair);
  float* second = first + (adjacent ? 1 : turns.cols / 2);
  const float cosine = turns.row(row)[2 * pair];
  const float sine = turns.row(row)[2 * pair + 1];
  const float a = *first;
  const float b = *second;
  *first = a * cosine - b * sine;
  *second = a * sine + b * cosine;
}

__global__ void RotateKernel(ConstMatrix turns, Pairing pairing, Matrix heads,
                             int heads_per_row) {
  const int pairs = turns.cols / 2;
  const int head = Item() / pairs;
  if (head >= heads.rows) return;
  RotatePair(turns, pairing, head / heads_per_row, Item() % pairs,
             heads.row(head));
}

// One row's queries, keys or values, and what the layer does to them.
struct Projection {
  const float* row;
  const float* bias;
  const float* norm;
};

// A warp brings one head into `x`, with its bias and norm. Zeros pad it.
__device__ void LoadHead(const Projection& from, int head, const KvCache& cache,
                         float epsilon, float* x) {
  const int size = cache.head_size;
  float squares = 0;
  for (int i = Lane(); i < cache.padded_head_size(); i += kWarpSize) {
    float value = i < size ? from.row[head * size + i] : 0;
    if (from.bias != nullptr && i < size) value += from.bias[head * size + i];
    squares += value * value;
    x[i] = value;
  }
  if (from.norm != nullptr) {
    const float scale = rsqrtf(WarpSum(squares) / size + epsilon);
    for (int i = Lane(); i < size; i += kWarpSize) x[i] *= scale * from.norm[i];
  }
  __syncwarp();
}

// A warp makes a CacheBlock of each 32 values of `x`, or halves of them.
template <Side kSide>
__device__ void StorePieces(TensorType type, const float* x, int token,
                            const PagePart<kSide>& part) {
  if (type == TensorType::kF16) {
    for (int piece = Lane(); piece < part.pieces; piece += kWarpSize) {
      *reinterpret_cast<uint4*>(part.PieceAt(type, token, piece)) =
          NarrowPiece(x + piece * kPieceCols);
    }
    return;
  }
  const int byte = Lane() % kPieceCols;
  for (int col = Lane(); col < part.pieces * kPieceCols; col += kWarpSize) {
    const int piece = col / kPieceCols;
    const float value = WarpHadamard(x[col]) / kCacheBlockValues;
    const float extreme = ValueOfRank(WarpMax(RankOf(value)));
    const Half scale = Narrow(
        ScaleOf(WarpMax(RankOf(StepFor(type, value, extreme))), extreme));
    if (Lane() == 0) {
      *part.ScaleAt(type, token, piece) = static_cast<uint16_t>(scale);
    }
    const int code = NearestCode(type, value, Widen(scale));
    std::byte* codes = part.PieceAt(type, token, piece);
    if (type == TensorType::kQ8_0) {
      codes[byte] = static_cast<std::byte>(code);
      continue;
    }
    const int high = __shfl_xor_sync(kWholeWarp, code, kPieceCols / 2);
    if (byte < kPieceCols / 2) {
      codes[byte] = static_cast<std::byte>(code | high << 4);
    }
  }
}

// A warp stores `x` as one head of the row's key or value.
__device__ void StoreHead(const Batch& batch, const KvCache& cache, int row,
                          int head, bool is_key, const float* x) {
  for (int s = 0; s < batch.sequence_count; ++s) {
    const SequenceRows sequence = batch.sequences[s];
    if (row < sequence.rows.begin || row >= sequence.rows.end) continue;
    const int index = sequence.first_index + row - sequence.rows.begin;
    const int token = index % kPageTokens;
    const KvContext context(batch, cache, sequence.slot, head, index + 1);
    if (is_key) {
      StorePieces(cache.types.keys, x, token, context.KeysAt(index - token));
    } else {
      StorePieces(cache.types.values, x, token,
                  context.ValuesAt(index - token));
    }
    return;
  }
}

// A warp takes one head. A row has its queries' heads, its keys', its values'.
__global__ void __launch_bounds__(kWarps* kWarpSize)
    PrepareKernel(Pass pass, AttentionLayer layer, Matrix queries,
                  ConstMatrix keys, ConstMatrix values) {
  const KvCache& cache = layer.cache;
  const int size = cache.head_size;
  const int row = blockIdx.x;
  const int query_heads = queries.cols / size;
  int head = blockIdx.y * kWarps + Warp();
  if (head >= query_heads + 2 * cache.heads) return;

  const bool is_query = head < query_heads;
  const bool is_value = head >= query_heads + cache.heads;
  Projection from = {keys.row(row), layer.key_bias, layer.key_norm};
  if (is_query) from = {queries.row(row), layer.query_bias, layer.query_norm};
  if (is_value) from = {values.row(row), layer.value_bias, nullptr};
  if (!is_query) head = (head - query_heads) % cache.heads;

  float* x = SharedMemory<float>() + Warp() * cache.padded_head_size();
  LoadHead(from, head, cache, pass.norm_epsilon, x);
  if (!is_value) {
    for (int pair = Lane(); pair < pass.turns.cols / 2; pair += kWarpSize) {
      RotatePair(pass.turns, layer.pairing, row, pair, x);
    }
    __syncwarp();
  }

  if (is_query) {
    float* query = queries.row(row) + head * size;
    for (int i = Lane(); i < size; i += kWarpSize) query[i] = x[i];
  } else {
    StoreHead(pass.batch, cache, row, head, /*is_key=*/!is_value, x);
  }
}

}  // namespace

void Rotate(Device& device, ConstMatrix turns, Pairing pairing, int head_size,
            Matrix x) {
  const Matrix heads = x.WithCols(head_size);
  Launch(device, RotateKernel, GridFor(int64_t{heads.rows} * (turns.cols / 2)),
         turns, pairing, heads, x.cols / head_size);
}

void StoreKv(Device& device, const Batch& batch, ConstMatrix keys,
             ConstMatrix values, const KvCache& cache) {
  Pass no_turns;
  no_turns.batch = batch;
  AttentionLayer no_weights;
  no_weights.cache = cache;
  PrepareAttention(device, no_turns, no_weights, /*queries=*/{}, keys, values);
}

void PrepareAttention(Device& device, const Pass& pass,
                      const AttentionLayer& layer, Matrix queries,
                      ConstMatrix keys, ConstMatrix values) {
  const KvCache& cache = layer.cache;
  const int heads = queries.cols / cache.head_size + 2 * cache.heads;
  Launch(device, PrepareKernel,
         {dim3(keys.rows, DivideRoundingUp(heads, kWarps)), kWarps * kWarpSize,
          kWarps * cache.padded_head_size() * int64_t{sizeof(float)}},
         pass, layer, queries, keys, values);
}

}  // namespace motley::cuda

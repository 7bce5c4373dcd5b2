#include "kernels/cuda/combine.h"

#include <algorithm>

#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

// Every block polls over the link, so there are few.
constexpr int kMaxBlocks = 32;
// A card gives up after about two minutes. It is the last resort: a supervisor
// that has lost a member says so on the board.
constexpr int64_t kPatienceCycles = 200'000'000'000;

Grid SmallGridFor(int64_t count) {
  Grid grid = GridFor(count);
  grid.blocks.x = std::clamp<unsigned>(grid.blocks.x, 1, kMaxBlocks);
  return grid;
}

__device__ int64_t GridThreads() { return int64_t{gridDim.x} * blockDim.x; }

__global__ void PostKernel(Board board, uint32_t* last_round, uint32_t* counter,
                           ConstMatrix part, int first_col) {
  const uint32_t round = *last_round + 1;
  float* slot = board.slot(board.own, round);
  for (int64_t i = Item(); i < part.size(); i += GridThreads()) {
    slot[i] = part.data[i];
  }
  __threadfence_system();
  if (!LastToArrive(counter, gridDim.x) || Thread() != 0) return;

  Board::Seat& seat = board.seats[board.own];
  seat.cols[round % 2] = {first_col, first_col + part.cols};
  seat.floats[round % 2] = part.size();
  __threadfence_system();
  *static_cast<volatile uint32_t*>(&seat.round) = round;
  *last_round = round;
}

__device__ void AwaitSeat(const Board& board, int member, uint32_t round) {
  const int64_t start = clock64();
  for (int polls = 1;
       !Board::Reached(LoadFromHost(&board.seats[member].round), round);
       ++polls) {
    Pause();
    if (polls % 256 == 0 && (LoadFromHost(&board.header->aborted) != 0 ||
                             clock64() - start > kPatienceCycles)) {
      __trap();
    }
  }
  __threadfence_system();
}

__global__ void CollectKernel(Board board, const uint32_t* last_round,
                              Contribution own, Matrix sum) {
  const uint32_t round = *last_round;
  auto* cols = SharedMemory<Range>();
  for (int m = Thread(); m < board.members; m += blockDim.x) {
    if (m == board.own) {
      cols[m] = own.cols();
      continue;
    }
    AwaitSeat(board, m, round);
    const Range& posted = board.seats[m].cols[round % 2];
    cols[m] = {LoadFromHost(&posted.begin), LoadFromHost(&posted.end)};
  }
  __syncthreads();

  for (int64_t i = Item(); i < sum.size(); i += GridThreads()) {
    const int64_t row = i / sum.cols;
    const int col = i % sum.cols;
    float total = sum.data[i];
    for (int m = 0; m < board.members; ++m) {
      if (col < cols[m].begin || col >= cols[m].end) continue;
      const int64_t at = row * cols[m].size() + col - cols[m].begin;
      if (m == board.own) {
        total += own.part.data[at];
        own.part.data[at] = 0;
      } else {
        total += LoadFromHost(board.slot(m, round) + at);
      }
    }
    sum.data[i] = total;
  }
}

__global__ void AddPartsKernel(const float* parts, int count, float* own,
                               Matrix sum) {
  const int64_t i = Item();
  if (i >= sum.size()) return;
  float total = sum.data[i];
  for (int p = 0; p < count; ++p) total += parts[p * sum.size() + i];
  sum.data[i] = total;
  own[i] = 0;
}

}  // namespace

void Combine(Device& device, const Board& board, uint32_t* round,
             const Contribution& own, Matrix sum) {
  const Matrix posted = own.posted ? own.part : Matrix{};
  Launch(device, PostKernel, SmallGridFor(posted.size()), board, round,
         device.counters, posted, own.first_col);
  Grid grid = SmallGridFor(sum.size());
  grid.shared_bytes = board.members * sizeof(Range);
  Launch(device, CollectKernel, grid, board, round, own, sum);
}

void AddParts(Device& device, const float* parts, int count, float* own,
              Matrix sum) {
  Launch(device, AddPartsKernel, GridFor(sum.size()), parts, count, own, sum);
}

}  // namespace motley::cuda

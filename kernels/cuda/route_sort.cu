#include "kernels/cuda/route_sort.h"

#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockExperts = kThreads / kWarpSize;

struct Shared {
  // How many routes each thread has for each expert; later, where they go.
  int places[kBlockExperts][kThreads];
  int totals[kBlockExperts];
  int slots[kBlockExperts];
};

// The sum of `value` over the lanes below this one.
__device__ __forceinline__ int SumBelow(int value) {
  int sum = value;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int below = __shfl_up_sync(kWholeWarp, sum, distance);
    if (Lane() >= distance) sum += below;
  }
  return sum - value;
}

// A counting sort. Each block reads all routes and places those of a few
// experts, so blocks need nothing from each other, and nothing is atomic.
__global__ void __launch_bounds__(kThreads)
    Sort(Routes routes, int experts, int run_length, SortedRoutes out) {
  Shared& shared = *SharedMemory<Shared>();
  const int first_expert = blockIdx.x * kBlockExperts;
  // Calls `visit` with each of this thread's routes, and its expert as the
  // block counts them. Several loads are under way at once.
  const auto for_each_route = [&](auto visit) {
    constexpr int kBatch = 8;
    for (int at = Thread(); at < routes.size(); at += kBatch * kThreads) {
      int batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int route = at + i * kThreads;
        const int expert =
            route < routes.size() ? routes.data[route].expert : kElsewhere;
        batch[i] = expert == kElsewhere ? kBlockExperts : expert - first_expert;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(at + i * kThreads, batch[i]);
    }
  };

  for (auto& places : shared.places) places[Thread()] = 0;
  int earlier = 0;
  for_each_route([&](int /*route*/, int expert) {
    if (expert < 0) {
      ++earlier;
    } else if (expert < kBlockExperts) {
      ++shared.places[expert][Thread()];
    }
  });
  int first = BlockSum(earlier, shared.slots);

  // Each warp now lays out one expert.
  int* places = shared.places[Warp()];
  int of_lane = 0;
  for (int i = Lane(); i < kThreads; i += kWarpSize) of_lane += places[i];
  const int count = WarpSum(of_lane);
  if (Lane() == 0) shared.totals[Warp()] = count;
  __syncthreads();
  for (int warp = 0; warp < Warp(); ++warp) first += shared.totals[warp];
  int place = first + SumBelow(of_lane);
  for (int i = Lane(); i < kThreads; i += kWarpSize) {
    const int of_thread = places[i];
    places[i] = place;
    place += of_thread;
  }

  // An expert has at most one short run, so its runs can begin here whatever
  // the others' are. It leaves empty what remains before the next expert's.
  if (const int expert = first_expert + Warp(); expert < experts) {
    const int begin = first / run_length + expert;
    const int end = expert + 1 < experts
                        ? (first + count) / run_length + expert + 1
                        : out.run_count;
    for (int run = Lane(); run < end - begin; run += kWarpSize) {
      const int done = min(run * run_length, count);
      out.runs[begin + run] = {expert, first + done,
                               min(count - done, run_length)};
    }
  }

  __syncthreads();
  for_each_route([&](int route, int expert) {
    if (expert >= 0 && expert < kBlockExperts) {
      out.order[shared.places[expert][Thread()]++] = route;
    }
  });
}

}  // namespace

SortedRoutes SortRoutes(Device& device, Routes routes, int experts,
                        int run_length, Workspace& workspace) {
  const int run_count = routes.size() / run_length + experts;
  const SortedRoutes sorted = {workspace.Take<int32_t>(routes.size()),
                               workspace.Take<RouteRun>(run_count), run_count};
  Launch(device, Sort,
         {dim3(DivideRoundingUp(experts, kBlockExperts)), kThreads,
          sizeof(Shared)},
         routes, experts, run_length, sorted);
  return sorted;
}

}  // namespace motley::cuda

#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace motley::cpu {
namespace {

TEST(ThreadPoolTest, RunsEachTaskOnceWhetherRestedOrNot) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 300; ++count) {
      std::vector<int> runs(count);
      pool.ParallelFor(count, [&](int index, int thread) {
        runs[index] += thread >= 0 && thread < threads ? 1 : 2;
      });
      ASSERT_EQ(runs, std::vector<int>(count, 1));
      if (count % 7 == 0) pool.Rest();
    }
  }
}

TEST(ThreadPoolTest, OthersTakeOverTheTasksOfAThreadThatIsStuck) {
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  pool.ParallelFor(10, [&](int index, int /*thread*/) {
    while (index == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

TEST(ThreadPoolTest, RangesCoverEachRowOnce) {
  ThreadPool pool(3);
  for (const int cols : {1, 1000, 100000}) {
    std::vector<int> runs(41);
    pool.ForRanges(41, cols, [&](Range rows) {
      for (int row = rows.begin; row < rows.end; ++row) ++runs[row];
    });
    EXPECT_EQ(runs, std::vector<int>(41, 1));
  }
}

}  // namespace
}  // namespace motley::cpu

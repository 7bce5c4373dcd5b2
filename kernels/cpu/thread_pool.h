#ifndef MOTLEY_KERNELS_CPU_THREAD_POOL_H_
#define MOTLEY_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/range.h"

namespace motley::cpu {

// Runs the many short loops of a step on several threads. One thread calls, and
// works too.
//
// Each thread starts on its own part of a loop, then helps with the others'.
// So there is no counter that all threads fight over, and a thread that is
// slow, or not running at all, holds up only the task that it has begun.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int index, int thread)>;

  // `threads` counts the caller, which is thread 0.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(lanes_.size()); }

  // Runs `task` for each index below `count`, and returns when all are done.
  // Afterwards the other threads spin, ready for the next loop.
  void ParallelFor(int count, Task task);

  // Runs `task` on ranges that together cover `rows` rows of `cols` values, and
  // that are long enough to be worth handing out when a value is little work.
  void ForRanges(int rows, int cols, absl::FunctionRef<void(Range)> task);

  // Lets the other threads sleep until the next loop.
  void Rest();

 private:
  enum class Mode : int32_t { kResting, kAwake, kEnding };
  enum class Duty : uint8_t { kNone, kOffered, kTaken };

  struct alignas(64) Lane {
    std::atomic<int> next = 0;
    int end = 0;
    alignas(64) std::atomic<Duty> duty = Duty::kNone;
  };

  void Serve(int thread);
  void Work(int thread);

  std::vector<Lane> lanes_;
  const Task* task_ = nullptr;
  std::atomic<Mode> mode_ = Mode::kResting;
  std::vector<std::jthread> helpers_;
};

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_THREAD_POOL_H_

#include "kernels/cpu/thread_pool.h"

#include <algorithm>

#include "base/progress.h"
#include "base/units.h"

namespace motley::cpu {
namespace {

// Waits a moment. After a while it offers the core to others instead, since the
// thread that is awaited may be the one that needs it.
class Spinner {
 public:
  void Pause() {
    if (spins_ == kSpinsBeforeYielding) {
      std::this_thread::yield();
      return;
    }
    ++spins_;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

 private:
  static constexpr int kSpinsBeforeYielding = 1000;
  int spins_ = 0;
};

}  // namespace

ThreadPool::ThreadPool(int threads) : lanes_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] { Serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  mode_ = Mode::kEnding;
  mode_.notify_all();
}

void ThreadPool::ParallelFor(int count, Task task) {
  if (count <= 1 || threads() == 1) {
    for (int index = 0; index < count; ++index) {
      task(index, 0);
      NoteProgress();
    }
    return;
  }
  task_ = &task;
  for (int thread = 0; thread < threads(); ++thread) {
    const auto edge = [&](int64_t part) {
      return static_cast<int>(part * count / threads());
    };
    lanes_[thread].next.store(edge(thread), std::memory_order_relaxed);
    lanes_[thread].end = edge(thread + 1);
  }
  for (int thread = 1; thread < threads(); ++thread) {
    lanes_[thread].duty.store(Duty::kOffered, std::memory_order_release);
  }
  if (mode_.load(std::memory_order_relaxed) == Mode::kResting) {
    mode_ = Mode::kAwake;
    mode_.notify_all();
  }

  Work(0);

  // Withdraw the offers that nobody took, and wait for those that were.
  for (int thread = 1; thread < threads(); ++thread) {
    std::atomic<Duty>& duty = lanes_[thread].duty;
    Duty offered = Duty::kOffered;
    if (duty.compare_exchange_strong(offered, Duty::kNone)) continue;
    Spinner spinner;
    while (duty.load(std::memory_order_acquire) != Duty::kNone) spinner.Pause();
  }
  task_ = nullptr;
}

void ThreadPool::ForRanges(int rows, int cols,
                           absl::FunctionRef<void(Range)> task) {
  constexpr int kValuesPerTask = 8192;
  const int step = DivideRoundingUp(kValuesPerTask, cols);
  ParallelFor(DivideRoundingUp(rows, step), [&](int index, int /*thread*/) {
    task({index * step, std::min((index + 1) * step, rows)});
  });
}

void ThreadPool::Rest() { mode_ = Mode::kResting; }

void ThreadPool::Serve(int thread) {
  std::atomic<Duty>& duty = lanes_[thread].duty;
  Spinner spinner;
  for (Mode mode = mode_; mode != Mode::kEnding; mode = mode_) {
    Duty offered = Duty::kOffered;
    if (mode == Mode::kResting) {
      mode_.wait(mode);
    } else if (duty.load(std::memory_order_relaxed) == offered &&
               duty.compare_exchange_strong(offered, Duty::kTaken)) {
      Work(thread);
      duty.store(Duty::kNone, std::memory_order_release);
      spinner = {};
    } else {
      spinner.Pause();
    }
  }
}

void ThreadPool::Work(int thread) {
  for (int step = 0; step < threads(); ++step) {
    Lane& lane = lanes_[(thread + step) % threads()];
    while (lane.next.load(std::memory_order_relaxed) < lane.end) {
      const int index = lane.next.fetch_add(1, std::memory_order_relaxed);
      if (index < lane.end) (*task_)(index, thread);
      NoteProgress();
    }
  }
}

}  // namespace motley::cpu

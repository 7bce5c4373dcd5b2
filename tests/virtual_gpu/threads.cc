#include "tests/virtual_gpu/threads.h"

#include <bit>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <span>

#include "base/progress.h"
#include "base/units.h"
#include "tests/virtual_gpu/cards.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/sanitizer.h"

uint3 threadIdx, blockIdx;
dim3 blockDim(0), gridDim;

// Kernels know shared memory by a symbol, which has to be behind a guard.
constexpr int kSharedGuardBytes = 1024;
alignas(128) std::byte motley_guarded_shared_memory[128 * motley::kKiB];
asm(".globl motley_shared_memory\n"
    ".set motley_shared_memory, motley_guarded_shared_memory + 1024");

namespace motley::virtual_gpu {
namespace {

namespace context = boost::context;

constexpr int kLanes = 32;
constexpr size_t kStackBytes = 256 * kKiB;

// Where a thread waits. At the block's barrier the mask is 0.
struct Meeting {
  bool operator==(const Meeting& other) const {
    return site.line == other.site.line && mask == other.mask &&
           complete == other.complete;
  }

  Site site;
  unsigned mask = 0;
  Completion complete = nullptr;
};

struct Thread {
  context::fiber fiber;  // Empty while it runs.
  Meeting meeting;
  bool ended = false;
  // For AddressSanitizer.
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  void* fake_stack = nullptr;
};

// A bit for each lane.
struct Warp {
  unsigned present = 0;
  unsigned runnable = 0;
  unsigned meeting = 0;
  void* items[kLanes] = {};
};

// The fibers are made when first needed, and never end.
class Block {
 public:
  void Start(const Call& call, int threads, bool backwards) {
    call_ = &call;
    size_ = threads;
    backwards_ = backwards;
    for (; fibers_ < size_; ++fibers_) MakeFiber(fibers_);
    for (int w = 0; w * kLanes < size_; ++w) {
      warps_[w].present = ~0U >> max(0, (w + 1) * kLanes - size_);
    }
  }

  void Run() {
    for (int t = 0; t < size_; ++t) threads_[t].ended = false;
    unfinished_ = size_;
    ReleaseAll();
    Yield();
    if (unfinished_ > 0) ExplainDeadlock();
  }

  int lane() const { return current_ % kLanes; }

  int MeetAll(bool vote, Site site) {
    Stop({site});
    if (arrived_++ == 0) barrier_ = site;
    if (site.line != barrier_.line) {
      Fault("divergent barrier: some threads are at %s:%d, others at %s:%d",
            barrier_.file, barrier_.line, site.file, site.line);
    }
    votes_ += vote;
    if (arrived_ == size_) {
      tally_ = votes_;
      ReleaseAll();
    }
    Yield();
    return tally_;
  }

  void MeetLanes(const Meeting& meeting, void* item) {
    Warp& warp = Stop(meeting);
    const unsigned mask = meeting.mask;
    if ((mask >> lane() & 1) == 0 || (mask & ~warp.present) != 0) {
      Fault(
          "divergent warp: the mask %#x at %s:%d must name the caller, and "
          "no lane that the block lacks",
          mask, meeting.site.file, meeting.site.line);
    }
    warp.items[lane()] = item;
    warp.meeting |= 1U << lane();
    if ((warp.meeting & mask) == mask && FirstAbsent(current_) < 0) {
      meeting.complete(warp.items, mask);
      warp.meeting &= ~mask;
      warp.runnable |= mask;
      runnable_warps_ |= 1U << current_ / kLanes;
    }
    Yield();
  }

 private:
  static constexpr unsigned kHost = kMaxThreads;

  void MakeFiber(int index) {
    context::protected_fixedsize_stack allocator(kStackBytes);
    const context::stack_context stack = allocator.allocate();
    auto* top = static_cast<std::byte*>(stack.sp);
    threads_[index].stack = top - stack.size;
    threads_[index].stack_bytes = stack.size;
    // Stacks that all began on a page boundary would share a few cache sets.
    const int stagger = index % 16 * 256;
    threads_[index].fiber = context::fiber(
        std::allocator_arg,
        context::preallocated(top - stagger, stack.size - stagger, stack),
        allocator, [this](context::fiber&& from) -> context::fiber {
          Arrive(std::move(from));
          for (;;) {
            call_->Run();
            Stop({});
            threads_[current_].ended = true;
            --unfinished_;
            Yield();
          }
        });
  }

  void ReleaseAll() {
    arrived_ = votes_ = 0;
    for (int w = 0; w * kLanes < size_; ++w) {
      warps_[w].runnable = warps_[w].present;
      runnable_warps_ |= 1U << w;
    }
  }

  Warp& Stop(const Meeting& meeting) {
    if (current_ == kHost) Fault("host code called a device function");
    threads_[current_].meeting = meeting;
    Warp& warp = warps_[current_ / kLanes];
    warp.runnable &= ~(1U << lane());
    if (warp.runnable == 0) runnable_warps_ &= ~(1U << current_ / kLanes);
    return warp;
  }

  int First(unsigned bits) const {
    return backwards_ ? std::bit_width(bits) - 1 : std::countr_zero(bits);
  }

  // Goes to the first thread that can run, or else back to the host.
  [[gnu::always_inline]] void Yield() {
    unsigned next = kHost;
    if (runnable_warps_ != 0) {
      const int w = First(runnable_warps_);
      threadIdx.x = next = w * kLanes + First(warps_[w].runnable);
    }
    if (next == current_) return;
    previous_ = std::exchange(current_, next);
    Thread& to = threads_[next];
    if (__sanitizer_start_switch_fiber != nullptr) {
      __sanitizer_start_switch_fiber(&threads_[previous_].fake_stack, to.stack,
                                     to.stack_bytes);
    }
    Arrive(std::move(to.fiber).resume());
  }

  [[gnu::always_inline]] void Arrive(context::fiber&& from) {
    Thread& left = threads_[previous_];
    left.fiber.swap(from);
    if (__sanitizer_finish_switch_fiber != nullptr) {
      __sanitizer_finish_switch_fiber(threads_[current_].fake_stack,
                                      &left.stack, &left.stack_bytes);
    }
  }

  // A thread that `waiter` waits for and that is not at its meeting, or -1.
  int FirstAbsent(int waiter) const {
    const Meeting& meeting = threads_[waiter].meeting;
    const bool all = meeting.mask == 0;
    const int start = all ? 0 : waiter / kLanes * kLanes;
    for (int i = 0; i < (all ? size_ : kLanes); ++i) {
      const Thread& other = threads_[start + i];
      if ((all || (meeting.mask >> i & 1) != 0) &&
          (other.ended || other.meeting != meeting)) {
        return start + i;
      }
    }
    return -1;
  }

  [[noreturn]] void ExplainDeadlock() const {
    int waiter = 0;
    while (threads_[waiter].ended) ++waiter;
    threadIdx.x = waiter;
    const Meeting& here = threads_[waiter].meeting;
    const char* what = here.mask == 0 ? "barrier" : "warp";
    const int absent = FirstAbsent(waiter);
    if (threads_[absent].ended) {
      Fault("divergent %s: %s:%d waits for thread %d, which has returned", what,
            here.site.file, here.site.line, absent);
    }
    const Meeting& there = threads_[absent].meeting;
    Fault(
        "divergent %s: %s:%d (mask %#x) waits for thread %d, which is at "
        "%s:%d (mask %#x)",
        what, here.site.file, here.site.line, here.mask, absent,
        there.site.file, there.site.line, there.mask);
  }

  const Call* call_ = nullptr;
  int size_ = 0;
  bool backwards_ = false;

  Thread threads_[kMaxThreads + 1];  // The last is the host's.
  int fibers_ = 0;
  Warp warps_[kMaxThreads / kLanes];
  unsigned runnable_warps_ = 0;
  unsigned current_ = kHost;
  unsigned previous_ = kHost;
  int unfinished_ = 0;

  Site barrier_;
  int arrived_ = 0;
  int votes_ = 0;
  int tally_ = 0;  // The votes at the last barrier.
};

Block& block = *new Block;

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, const Call& call,
             bool backwards) {
  const std::span<std::byte> all = motley_guarded_shared_memory;
  const auto before = all.first(kSharedGuardBytes);
  const auto shared = all.subspan(before.size(), config.dynamicSmemBytes);
  const auto after = all.subspan(before.size() + shared.size());
  SetGuard(before);
  SetGuard(after);

  gridDim = config.gridDim;
  blockDim = config.blockDim;
  block.Start(call, blockDim.x, backwards);
  const uint64_t count = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t index = backwards ? count - 1 - i : i;
    blockIdx = make_uint3(index % gridDim.x, index / gridDim.x % gridDim.y,
                          index / gridDim.x / gridDim.y);
    memset(shared.data(), kPoison, shared.size());
    block.Run();
    NoteProgress();  // What takes a card a moment may take seconds here.
  }
  blockDim = 0;

  if (!GuardIsIntact(before) || !GuardIsIntact(after)) {
    Fault(
        "out of bounds: a kernel wrote outside its %zu bytes of shared memory",
        shared.size());
  }
  LiftGuard(all);
}

int LaneOfThread() { return block.lane(); }

int MeetBlock(bool vote, Site site) { return block.MeetAll(vote, site); }

void MeetWarp(unsigned mask, Site site, void* item, Completion complete) {
  block.MeetLanes({site, mask, complete}, item);
}

}  // namespace motley::virtual_gpu

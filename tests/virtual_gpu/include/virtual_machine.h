// What the stand-in headers need of the virtual GPU's library. That is built
// optimised and without sanitizers, so all that can be is done there, and only
// loads and stores on a kernel's behalf stay in the headers.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VIRTUAL_MACHINE_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VIRTUAL_MACHINE_H_

#include <stdint.h>

namespace motley::virtual_gpu {

// Prints the rule that was broken, and where, and aborts.
[[noreturn, gnu::format(printf, 1, 2)]] void Fault(const char* format, ...);

// As a default argument, the caller's place in the source. Threads meet only
// at the same place, as before sm_70 they must run the same instruction.
struct Site {
  Site(const char* in = __builtin_FILE(), int at = __builtin_LINE())
      : file(in), line(at) {}
  const char* file;
  int line;
};

// Waits for the whole block. Returns how many threads gave a true `vote`.
int MeetBlock(bool vote, Site site);

// These wait for the lanes in `mask`. Ballot() returns a bit for each vote.
void SyncWarp(unsigned mask, Site site);
unsigned Ballot(unsigned mask, bool vote, Site site);
enum class From { kLane, kBelow, kAbove, kXor };
uint64_t Shuffle(unsigned mask, uint64_t value, From from, int operand,
                 int width, Site site);

[[gnu::const]] float WidenHalf(uint16_t half);
[[gnu::const]] uint16_t NarrowToHalf(float value);

// These fault on a card that lacks the instruction.
int Dp4a(int a, int b, int c);
unsigned Dp4a(unsigned a, unsigned b, unsigned c);
uint32_t Hfma2(uint32_t a, uint32_t b, uint32_t c);

// Which of a matrix's 256 numbers, counted along its rows, is element `i` of a
// lane's fragment. The order is meaningless, so that nothing can rely on it.
enum class Operand { kA, kB, kSum };
constexpr int FragmentSize(Operand of) { return of == Operand::kSum ? 8 : 16; }
constexpr int FragmentIndex(Operand of, int lane, int i) {
  return ((lane * FragmentSize(of) + i) * 77 + static_cast<int>(of) * 29) % 256;
}
int LaneOfThread();
// Waits for the whole warp, and checks the arguments of a load or store.
void MeetAtMatrix(const void* start, unsigned stride_bytes, Site site);
// d = a * b + c on the warp's fragments; `a` and `b` are halves.
void Mma(float* d, const void* a, const void* b, const float* c, Site site);

// A kernel with its arguments.
struct Call {
  virtual ~Call() = default;
  virtual void Run() const = 0;
};

// Faults if the bytes hold a pointer to pageable host memory.
void CheckArgument(const void* bytes, int size, int position);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VIRTUAL_MACHINE_H_

#include "tests/virtual_gpu/instructions.h"

#include <cuda_runtime.h>

#include <array>
#include <bit>

#include "kernels/quant/half.h"
#include "tests/virtual_gpu/threads.h"

namespace motley::virtual_gpu {
namespace {

constexpr unsigned kWholeWarp = ~0U;
constexpr int kSide = 16;  // Of a tensor core's matrices.

// A broken instruction leaves out its last product.
struct {
  int sm = 0;
  bool broken_dp4a = false;
  bool broken_hfma2 = false;
  bool broken_mma = false;
} card;

void Require(int sm, const char* instruction) {
  if (card.sm >= sm) return;
  Fault("%s needs sm_%d, but the card is sm_%d", instruction, sm, card.sm);
}

template <typename Byte>
uint32_t DotOfBytes(uint32_t a, uint32_t b, uint32_t sum) {
  Require(61, "dp4a");
  if (card.broken_dp4a) a &= 0xffffff;
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<Byte>(a >> shift) * static_cast<Byte>(b >> shift);
  }
  return sum;
}

// Calls `visit(lane, item)` for the lanes of a meeting.
template <typename Item, typename Visitor>
void ForLanes(void* const* items, unsigned mask, Visitor visit) {
  for (; mask != 0; mask &= mask - 1) {
    const int lane = std::countr_zero(mask);
    visit(lane, *static_cast<Item*>(items[lane]));
  }
}

struct Trade {
  uint64_t given;
  int source;
  uint64_t taken;
};

void CompleteShuffle(void* const* items, unsigned mask) {
  ForLanes<Trade>(items, mask, [&](int /*lane*/, Trade& trade) {
    // What comes from outside the mask is undefined, so it is poison.
    trade.taken = (mask >> trade.source & 1) != 0
                      ? static_cast<Trade*>(items[trade.source])->given
                      : ~uint64_t{0};
  });
}

int SourceLane(int lane, From from, int operand, int width) {
  const int first = lane & -width;
  const int last = first + width - 1;
  operand &= warpSize - 1;
  switch (from) {
    case From::kLane:
      return first + (operand & (width - 1));
    case From::kBelow:
      return lane - operand >= first ? lane - operand : lane;
    case From::kAbove:
      return lane + operand <= last ? lane + operand : lane;
    case From::kXor:  // It may reach into an earlier group, not a later one.
      return (lane ^ operand) <= last ? lane ^ operand : lane;
  }
  return lane;
}

void CompleteBallot(void* const* items, unsigned mask) {
  unsigned all = 0;
  ForLanes<unsigned>(items, mask,
                     [&](int lane, unsigned vote) { all |= vote << lane; });
  ForLanes<unsigned>(items, mask, [&](int, unsigned& vote) { vote = all; });
}

struct MatrixAddress {
  bool operator==(const MatrixAddress&) const = default;
  const void* start;
  unsigned stride_bytes;
};

void CompleteMatrixAccess(void* const* items, unsigned mask) {
  ForLanes<MatrixAddress>(items, mask, [&](int, const MatrixAddress& address) {
    if (address != *static_cast<MatrixAddress*>(items[0])) {
      Fault("wmma: all lanes must give the same pointer and ldm");
    }
  });
}

struct Fragments {
  float* d;
  const uint16_t* a;
  const uint16_t* b;
  const float* c;
};

void CompleteMma(void* const* items, unsigned mask) {
  std::array<float, kSide * kSide> a, b, sums;
  ForLanes<Fragments>(items, mask, [&](int lane, const Fragments& own) {
    // Each half of the warp holds all of a and b. Both copies get used.
    for (int i = lane / 16; i < FragmentSize(Operand::kA); i += 2) {
      a[FragmentIndex(Operand::kA, lane, i)] = WidenHalf(own.a[i]);
      b[FragmentIndex(Operand::kB, lane, i)] = WidenHalf(own.b[i]);
    }
    for (int i = 0; i < FragmentSize(Operand::kSum); ++i) {
      sums[FragmentIndex(Operand::kSum, lane, i)] = own.c[i];
    }
  });
  const int depth = card.broken_mma ? kSide - 1 : kSide;
  for (int k = 0; k < depth; ++k) {
    for (int row = 0; row < kSide; ++row) {
      for (int col = 0; col < kSide; ++col) {
        sums[row * kSide + col] += a[row * kSide + k] * b[k * kSide + col];
      }
    }
  }
  ForLanes<Fragments>(items, mask, [&](int lane, const Fragments& own) {
    for (int i = 0; i < FragmentSize(Operand::kSum); ++i) {
      own.d[i] = sums[FragmentIndex(Operand::kSum, lane, i)];
    }
  });
}

}  // namespace

void SelectInstructions(int sm, std::string_view broken) {
  card = {sm, broken == "dp4a", broken == "hfma2", broken == "mma"};
}

void RequireHalfArithmetic(int sm) {
  if (sm < 53) Fault("fp16 arithmetic does not exist on sm_%d", sm);
  if (sm == 61) Fault("fp16 arithmetic runs at 1/64 of the rate on sm_61");
}

float WidenHalf(uint16_t half) { return ToFloat(static_cast<Half>(half)); }

uint16_t NarrowToHalf(float value) {
  return isnan(value) ? 0x7fff : static_cast<uint16_t>(ToHalf(value));
}

uint16_t HalfFma(float a, float b, float c) {
  // A double holds all the bits that can matter. Those that a float has no room
  // for are folded into its last, so that they still break a tie.
  const double sum = double{a} * b + c;
  constexpr uint64_t kDropped = (uint64_t{1} << 29) - 1;
  const auto bits = std::bit_cast<uint64_t>(sum);
  const uint64_t folded = (bits | ((bits & kDropped) + kDropped)) & ~kDropped;
  return NarrowToHalf(static_cast<float>(std::bit_cast<double>(folded)));
}

uint32_t Hfma2(uint32_t a, uint32_t b, uint32_t c) {
  RequireHalfArithmetic(card.sm);
  if (card.broken_hfma2) a &= 0xffff;
  const auto half = [&](int shift) -> uint32_t {
    return HalfFma(WidenHalf(a >> shift), WidenHalf(b >> shift),
                   WidenHalf(c >> shift));
  };
  return half(0) | half(16) << 16;
}

int Dp4a(int a, int b, int c) { return DotOfBytes<int8_t>(a, b, c); }

unsigned Dp4a(unsigned a, unsigned b, unsigned c) {
  return DotOfBytes<uint8_t>(a, b, c);
}

void SyncWarp(unsigned mask, Site site) {
  MeetWarp(mask, site, nullptr, [](void* const*, unsigned) {});
}

unsigned Ballot(unsigned mask, bool vote, Site site) {
  unsigned votes = vote;
  MeetWarp(mask, site, &votes, CompleteBallot);
  return votes;
}

uint64_t Shuffle(unsigned mask, uint64_t value, From from, int operand,
                 int width, Site site) {
  if (width < 1 || width > warpSize || (width & (width - 1)) != 0) {
    Fault("a shuffle's width must be a power of two up to 32, not %d", width);
  }
  Trade trade = {value,
                 SourceLane(threadIdx.x % warpSize, from, operand, width)};
  MeetWarp(mask, site, &trade, CompleteShuffle);
  return trade.taken;
}

void MeetAtMatrix(const void* start, unsigned stride_bytes, Site site) {
  Require(70, "wmma");
  if (reinterpret_cast<uintptr_t>(start) % 32 != 0 || stride_bytes % 16 != 0) {
    Fault(
        "wmma: %s:%d needs a pointer aligned to 32 bytes and rows a multiple "
        "of 16 bytes apart, not %p and %u",
        site.file, site.line, start, stride_bytes);
  }
  MatrixAddress address = {start, stride_bytes};
  MeetWarp(kWholeWarp, site, &address, CompleteMatrixAccess);
}

void Mma(float* d, const void* a, const void* b, const float* c, Site site) {
  Require(70, "wmma");
  Fragments own = {d, static_cast<const uint16_t*>(a),
                   static_cast<const uint16_t*>(b), c};
  MeetWarp(kWholeWarp, site, &own, CompleteMma);
}

}  // namespace motley::virtual_gpu

// The time for a small message to go round two rings, between threads that are
// each held to a core.

#include <sched.h>

#include <thread>
#include <vector>

#include "benchmark/benchmark.h"
#include "transport/shared_ring.h"

namespace motley {
namespace {

// Holds this thread to the nth of the CPUs in `allowed`, if there are so many.
void HoldTo(const cpu_set_t& allowed, int n) {
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed) || n-- > 0) continue;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof(one), &one);
    return;
  }
}

void BM_RoundTrip(benchmark::State& state) {
  const bool spin = state.range(0) != 0;
  const std::vector<std::byte> message(state.range(1));
  const FileDescriptor there = CreateSharedRing(1, state.range(1)).value();
  const FileDescriptor back = CreateSharedRing(1, state.range(1)).value();
  const auto open = [&](const FileDescriptor& ring) {
    return OpenSharedRing(ring.get(), spin).value();
  };
  constexpr absl::Time kNever = absl::InfiniteFuture();
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);

  const std::unique_ptr<Channel> echo_in = open(there);
  const std::jthread echo([&, out = open(back)] {
    HoldTo(allowed, 1);
    for (;;) {
      const absl::StatusOr<Bytes> got = echo_in->Receive(kNever);
      if (!got.ok() || !out->Send({*got}, kNever).ok()) return;
    }
  });
  HoldTo(allowed, 0);
  const std::unique_ptr<Channel> out = open(there);
  const std::unique_ptr<Channel> in = open(back);
  while (state.KeepRunning()) {
    if (!out->Send({message}, kNever).ok() || !in->Receive(kNever).ok()) {
      state.SkipWithError("a ring failed");
    }
  }
  echo_in->Cancel();
  sched_setaffinity(0, sizeof(allowed), &allowed);
}
// A token's result, and one row of the 35B's residual stream.
BENCHMARK(BM_RoundTrip)
    ->ArgNames({"spin", "bytes"})
    ->ArgsProduct({{0, 1}, {64, 8192}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace motley

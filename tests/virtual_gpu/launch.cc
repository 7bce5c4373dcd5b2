// Kernel launches and their limits.

#include <cuda_runtime.h>

#include <memory>
#include <utility>

#include "base/units.h"
#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/instructions.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/rig.h"
#include "tests/virtual_gpu/streams.h"
#include "tests/virtual_gpu/threads.h"

namespace motley::virtual_gpu {
namespace {

constexpr int kOldestTarget = 52;

const Card& CurrentCard() { return TheRig().cards[CurrentDevice()]; }

cudaError_t CheckHasCode() {
  if (const cudaError_t error = CheckDevice()) return error;
  return CurrentCard().sm < kOldestTarget
             ? Fail(cudaErrorNoKernelImageForDevice)
             : cudaSuccess;
}

// Reads what __launch_bounds__ left at the start of the kernel's code.
int MostThreads(const void* kernel) {
  if (!MOTLEY_VIRTUAL_LAUNCH_BOUNDS) return kMaxThreads;
  constexpr char kBranchTarget[] = "\xf3\x0f\x1e\xfa";  // endbr64
  constexpr char kNoOp = '\x90';
  const char* code = static_cast<const char*>(kernel);
  if (strncmp(code, kBranchTarget, 4) == 0) code += 4;
  int warps = 0;
  while (code[warps] == kNoOp) ++warps;
  return warps == 0 ? kMaxThreads : warps * warpSize;
}

// How much `kernel` may have on the current card.
int& SharedLimit(const void* kernel) {
  return TheRig()
      .shared_limits.try_emplace({CurrentDevice(), kernel}, kDefaultSharedBytes)
      .first->second;
}

cudaError_t CheckLimits(const cudaLaunchConfig_t& config, const void* kernel) {
  const auto within = [](unsigned n, unsigned most) {
    return n >= 1 && n <= most;
  };
  const dim3 blocks = config.gridDim;
  const dim3 threads = config.blockDim;
  if (threads.y != 1 || threads.z != 1) Fault("blocks must have one dimension");
  if (!within(threads.x, kMaxThreads)) {
    return Refuse(cudaErrorInvalidConfiguration,
                  "a block has 1 to 1024 threads");
  }
  if (!within(threads.x, MostThreads(kernel))) {
    return Refuse(cudaErrorInvalidValue,
                  "the block has more threads than its __launch_bounds__");
  }
  if (!within(blocks.x, 0x7fffffff) || !within(blocks.y, 65535) ||
      !within(blocks.z, 65535)) {
    return Refuse(cudaErrorInvalidConfiguration,
                  "a grid has 1 to 2^31 - 1 blocks in x, and 65535 in y and z");
  }
  if (std::cmp_greater(config.dynamicSmemBytes, SharedLimit(kernel))) {
    return Refuse(cudaErrorInvalidValue,
                  "a block has 48 KiB of shared memory, or what "
                  "cudaFuncSetAttribute() gave its kernel");
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const Call* call) {
  const std::shared_ptr<const Call> owned(call);
  const auto lock = Lock();
  if (const cudaError_t error = CheckHasCode()) return error;
  if (const cudaError_t error = CheckLimits(config, kernel)) return error;
  if (const cudaError_t error = SufferLaunch()) return error;
  return Enqueue(config.stream, [=, device = CurrentDevice()] {
    Rig& rig = TheRig();
    ++rig.counts.kernels;
    OpenDevice(device);
    SelectInstructions(rig.cards[device].sm, rig.broken_instruction);
    running_kernel = kernel;
    if (rig.meters) StartMeter(device);
    RunGrid(config, *owned, rig.backwards);
    if (rig.meters) rig.counts.bytes_on_device += StopMeter();
    CheckGuards();
    running_kernel = nullptr;
  });
}

}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

cudaError_t cudaFuncSetAttribute(const void* kernel,
                                 cudaFuncAttribute /*attribute*/, int value) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckHasCode()) return error;
  if (value < 0 || value > gpu::CurrentCard().block_shared_kib * motley::kKiB) {
    return gpu::Refuse(cudaErrorInvalidValue,
                       "the card has less shared memory for a block than that");
  }
  gpu::SharedLimit(kernel) = value;
  return cudaSuccess;
}

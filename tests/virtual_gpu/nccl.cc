#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/rig.h"
#include "tests/virtual_gpu/streams.h"
#include "tests/virtual_gpu/wires.h"

struct ncclComm {
  motley::virtual_gpu::Wires wires;
  int rank = 0;
  int ranks = 0;
  int device = 0;
  std::string flaw;
  int collectives = 0;              // That have begun.
  std::set<std::string> connected;  // The calls that have their buffers.
};

namespace motley::virtual_gpu {
namespace {

using Floats = std::vector<float>;

// Of the card's memory: for a communicator, and for each kind of call on it.
constexpr int64_t kBufferBytes = 2 * kMiB;

const char* last_error = "";
auto& communicators = *new std::vector<ncclComm*>;

ncclResult_t Reject(ncclResult_t result, const char* rule) {
  std::fprintf(stderr, "virtual NCCL: %s\n", rule);
  last_error = rule;
  return result;
}

std::string_view Setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void Trace(const std::string& line) {
  if (Setting("NCCL_DEBUG") != "INFO") return;
  std::fprintf(stderr, "NCCL INFO %s\n", line.c_str());
}

// What MOTLEY_VIRTUAL_LINK, which is FLAW or FLAW:SLOT, gives this card.
std::string FlawOf(const Card& card) {
  const std::string_view setting = Setting("MOTLEY_VIRTUAL_LINK");
  const std::string flaw(setting.substr(0, setting.find(':')));
  const std::set<std::string> known = {"",     "corrupt",    "corrupt-sums",
                                       "hang", "hang-start", "hang-later",
                                       "crash"};
  if (!known.contains(flaw)) Fault("a link has no flaw '%s'", flaw.c_str());
  const bool applies =
      setting == flaw || setting == flaw + ":" + std::to_string(card.slot);
  return applies ? flaw : "";
}

[[noreturn]] void Hang() {
  for (;;) pause();
}

// Flips the lowest bit of the last value.
void Corrupt(std::span<float> values) {
  values.back() =
      std::bit_cast<float>(std::bit_cast<uint32_t>(values.back()) ^ 1);
}

bool TakeBuffer() {
  void* buffer = nullptr;
  return cudaMalloc(&buffer, kBufferBytes) == cudaSuccess;
}

std::span<float> Open(const void* start, size_t count) {
  OpenAllocation(start, count * sizeof(float));
  return {static_cast<float*>(const_cast<void*>(start)), count};
}

void Read(const ncclComm& comm, int from, const char* label,
          std::span<float> values) {
  comm.wires.Read(from, label, values);
  if (comm.flaw == "corrupt") Corrupt(values);
}

// Returns every rank's values, one after the other.
Floats Gather(const ncclComm& comm, const char* label,
              std::span<const float> own) {
  Floats all(comm.ranks * own.size());
  for (int from = 0; from < comm.ranks; ++from) {
    const std::span<float> place(&all[from * own.size()], own.size());
    if (from != comm.rank) {
      Read(comm, from, label, place);
      continue;
    }
    std::ranges::copy(own, place.begin());
    for (int to = 0; to < comm.ranks; ++to) {
      if (to != from) comm.wires.Write(to, label, own);
    }
  }
  return all;
}

// As in a ring, each part of the buffer starts its sum at another rank.
void AddUp(const Floats& all, int ranks, std::span<float> sums) {
  for (size_t i = 0; i < sums.size(); ++i) {
    const size_t first = i * ranks / sums.size();
    sums[i] = all[first * sums.size() + i];
    for (size_t next = first + 1; next < first + ranks; ++next) {
      sums[i] += all[next % ranks * sums.size() + i];
    }
  }
}

// Buffers that overlap must do so exactly as the call's in-place form says.
void CheckOverlap(const void* in, size_t in_count, const void* out,
                  size_t out_count, size_t in_place_offset) {
  const auto* from = static_cast<const float*>(in);
  const auto* to = static_cast<const float*>(out);
  if (from < to + out_count && to < from + in_count &&
      from != to + in_place_offset) {
    Fault("the buffers of a collective overlap, but not in place");
  }
}

ncclResult_t Start(const char* call, size_t count, ncclDataType_t type,
                   ncclComm& comm, cudaStream_t stream, const Work& work) {
  const auto lock = Lock();
  if (type != ncclFloat32) return Reject(ncclInvalidArgument, "not a float");
  if (comm.device != CurrentDevice()) {
    return Reject(ncclInvalidUsage, "the communicator is another card's");
  }
  if (count == 0) return ncclSuccess;
  if (comm.connected.insert(call).second && !TakeBuffer()) {
    return Reject(ncclUnhandledCudaError, "no buffer for a first call");
  }
  const std::string line = std::string(call) + " of " + std::to_string(count) +
                           " on rank " + std::to_string(comm.rank) +
                           (IsCapturing(stream) ? " in a graph" : "");
  const cudaError_t error = Enqueue(stream, [line, work] {
    Trace(line);
    work();
  });
  return error == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

void BeginCollective(ncclComm& comm) {
  if (++comm.collectives > 20 && comm.flaw == "hang-later") Hang();
  if (comm.flaw == "hang") Hang();
  if (comm.flaw == "crash") std::raise(SIGKILL);
}

bool IsPeer(const ncclComm& comm, int peer) {
  return peer >= 0 && peer < comm.ranks && peer != comm.rank;
}

}  // namespace
}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

ncclResult_t ncclGetVersion(int* version) {
  *version = 22605;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "a CUDA call failed";
    case ncclSystemError:
      return "a system call failed";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
  }
  return "unknown result";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return gpu::last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  gpu::Wires::Create().copy(id->internal, sizeof(id->internal) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id,
                              int rank) {
  const auto lock = gpu::Lock();
  if (rank < 0 || rank >= ranks || ranks > gpu::Wires::kMaxEnds) {
    return gpu::Reject(ncclInvalidArgument, "no such rank");
  }
  if (gpu::Setting("NCCL_RAS_ENABLE") != "0") {
    gpu::Fault("NCCL would listen on port 28028; set NCCL_RAS_ENABLE=0");
  }
  gpu::Trace("Interfaces: " + std::string(gpu::Setting("NCCL_SOCKET_IFNAME")));
  if (!gpu::TakeBuffer()) {
    return gpu::Reject(ncclUnhandledCudaError, "out of memory");
  }
  id.internal[sizeof(id.internal) - 1] = '\0';
  const std::optional<gpu::Wires> wires = gpu::Wires::Open(id.internal, rank);
  if (!wires) return gpu::Reject(ncclSystemError, "no process has this id");

  const gpu::Card& card = gpu::TheRig().cards[gpu::CurrentDevice()];
  const std::string flaw = gpu::FlawOf(card);
  if (flaw == "hang-start") gpu::Hang();
  ncclComm own = {*wires, rank, ranks, gpu::CurrentDevice()};
  const gpu::Floats identity = {static_cast<float>(1000 * card.slot + card.sm)};
  const gpu::Floats cards = gpu::Gather(own, "CommInitRank", identity);
  if (std::ssize(std::set(cards.begin(), cards.end())) != ranks) {
    return gpu::Reject(ncclInvalidUsage, "two ranks are on one card");
  }
  own.flaw = flaw;
  *comm = gpu::communicators.emplace_back(new ncclComm(own));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count,
                           ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  if (reduction != ncclSum) return gpu::Reject(ncclInvalidArgument, "no sum");
  gpu::CheckOverlap(in, count, out, count, 0);
  return gpu::Start("AllReduce", count, type, *comm, stream, [=] {
    gpu::BeginCollective(*comm);
    const std::span<float> sums = gpu::Open(out, count);
    gpu::AddUp(gpu::Gather(*comm, "AllReduce", gpu::Open(in, count)),
               comm->ranks, sums);
    if (comm->flaw == "corrupt-sums") gpu::Corrupt(sums);
  });
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  gpu::CheckOverlap(in, count, out, comm->ranks * count, comm->rank * count);
  return gpu::Start("AllGather", count, type, *comm, stream, [=] {
    gpu::BeginCollective(*comm);
    std::ranges::copy(gpu::Gather(*comm, "AllGather", gpu::Open(in, count)),
                      gpu::Open(out, comm->ranks * count).begin());
  });
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  if (!gpu::IsPeer(*comm, peer)) {
    return gpu::Reject(ncclInvalidArgument, "no such peer");
  }
  return gpu::Start("Send", count, type, *comm, stream, [=] {
    comm->wires.Write(peer, "a copy", gpu::Open(in, count));
  });
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  if (!gpu::IsPeer(*comm, peer)) {
    return gpu::Reject(ncclInvalidArgument, "no such peer");
  }
  return gpu::Start("Recv", count, type, *comm, stream, [=] {
    gpu::Read(*comm, peer, "a copy", gpu::Open(out, count));
  });
}

// The part of NCCL that motley calls. It is declared here and loaded at run
// time, so that neither a build nor a machine needs to have it.

#ifndef MOTLEY_KERNELS_CUDA_NCCL_LIBRARY_H_
#define MOTLEY_KERNELS_CUDA_NCCL_LIBRARY_H_

#include <cuda_runtime.h>

#include <array>
#include <cstddef>

#include "absl/status/statusor.h"

namespace motley::cuda::nccl {

struct Communicator;
using UniqueId = std::array<char, 128>;

// NOLINTBEGIN(performance-enum-size): they are C's.
enum class Result { kSuccess = 0 };
enum class DataType { kFloat32 = 7 };
enum class Reduction { kSum = 0 };
// NOLINTEND(performance-enum-size)

// `all_reduce` is ncclAllReduce(), and so on.
struct Library {
  Result (*get_version)(int* version);
  const char* (*get_error_string)(Result result);
  const char* (*get_last_error)(Communicator* communicator);
  Result (*get_unique_id)(UniqueId* id);
  Result (*comm_init_rank)(Communicator** communicator, int ranks, UniqueId id,
                           int rank);
  Result (*all_reduce)(const void* in, void* out, size_t count, DataType type,
                       Reduction reduction, Communicator* communicator,
                       cudaStream_t stream);
  Result (*all_gather)(const void* in, void* out, size_t count, DataType type,
                       Communicator* communicator, cudaStream_t stream);
  Result (*send)(const void* in, size_t count, DataType type, int peer,
                 Communicator* communicator, cudaStream_t stream);
  Result (*recv)(void* out, size_t count, DataType type, int peer,
                 Communicator* communicator, cudaStream_t stream);
};

// Loads $MOTLEY_NCCL if that is set; else the toolkit's library, unless this is
// a package; or else the system's. Unless `across_hosts`, NCCL's sockets keep
// to the loopback interface. Later calls repeat the first one's result.
absl::StatusOr<const Library*> Load(bool across_hosts);

}  // namespace motley::cuda::nccl

#endif  // MOTLEY_KERNELS_CUDA_NCCL_LIBRARY_H_

#include "kernels/cuda/nccl_library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <type_traits>

#include "absl/strings/str_format.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace motley::cuda::nccl {
namespace {

// Where NCCL's own header is at hand, the declarations must match it.
#ifdef NCCL_UNIQUE_ID_BYTES
template <typename Theirs>
struct Ours : std::type_identity<Theirs> {};
template <typename Theirs>
using OursFor = typename Ours<Theirs>::type;

template <>
struct Ours<ncclComm> : std::type_identity<Communicator> {};
template <>
struct Ours<ncclUniqueId> : std::type_identity<UniqueId> {};
template <>
struct Ours<ncclResult_t> : std::type_identity<Result> {};
template <>
struct Ours<ncclDataType_t> : std::type_identity<DataType> {};
template <>
struct Ours<ncclRedOp_t> : std::type_identity<Reduction> {};
template <typename T>
struct Ours<T*> : std::type_identity<OursFor<T>*> {};
template <typename Returned, typename... Parameters>
struct Ours<Returned(Parameters...)>
    : std::type_identity<OursFor<Returned>(OursFor<Parameters>...)> {};

template <typename Mine, typename Theirs>
constexpr bool Equal(Mine mine, Theirs theirs) {
  return sizeof(mine) == sizeof(theirs) &&
         static_cast<int>(mine) == static_cast<int>(theirs);
}

static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));
static_assert(Equal(Result::kSuccess, ncclSuccess));
static_assert(Equal(DataType::kFloat32, ncclFloat32));
static_assert(Equal(Reduction::kSum, ncclSum));
#define MOTLEY_NAME_OF(function) \
  Name<OursFor<decltype(function)>> { #function }
#else
#define MOTLEY_NAME_OF(function) #function
#endif

template <typename Function>
struct Name {
  const char* text;
};

constexpr char kRemedy[] =
    "Install NCCL 2.26 for CUDA 12, or set MOTLEY_NCCL to its libnccl.so.2.";

#ifdef MOTLEY_TOOLKIT_NCCL
// Whether this program still looks for libraries in the toolkit that built it.
// A package's does not: on another machine that folder may be anybody's.
bool UsesBuildersToolkit() {
  for (const auto* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_RUNPATH || entry->d_tag == DT_RPATH) return true;
  }
  return false;
}
#endif

const char* Path() {
  const char* path = std::getenv("MOTLEY_NCCL");
  if (path != nullptr && *path != '\0') return path;
#ifdef MOTLEY_TOOLKIT_NCCL
  if (UsesBuildersToolkit() && access(MOTLEY_TOOLKIT_NCCL, R_OK) == 0) {
    return MOTLEY_TOOLKIT_NCCL;
  }
#endif
  return "libnccl.so.2";
}

// NCCL has no other way to take these. They outrank its nccl.conf.
void Configure(bool across_hosts) {
  // Either would make it listen on a fixed port.
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/1);
  unsetenv("NCCL_COMM_ID");
  if (!across_hosts) setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/1);
  // Steps must use the buffers that the check has tried and measured, and not
  // others that NCCL would set up when it first sees a size or a graph.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/1);
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/1);
}

absl::StatusOr<const Library*> Open() {
  void* const handle = dlopen(Path(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::NotFoundError(
        absl::StrFormat("NCCL cannot be loaded: %s. %s", dlerror(), kRemedy));
  }
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(
                        Function*& function,
                        std::type_identity_t<Name<Function>> name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name.text));
    if (function == nullptr) missing = name.text;
  };
  static Library library;
  find(library.get_version, {MOTLEY_NAME_OF(ncclGetVersion)});
  find(library.get_error_string, {MOTLEY_NAME_OF(ncclGetErrorString)});
  find(library.get_last_error, {MOTLEY_NAME_OF(ncclGetLastError)});
  find(library.get_unique_id, {MOTLEY_NAME_OF(ncclGetUniqueId)});
  find(library.comm_init_rank, {MOTLEY_NAME_OF(ncclCommInitRank)});
  find(library.all_reduce, {MOTLEY_NAME_OF(ncclAllReduce)});
  find(library.all_gather, {MOTLEY_NAME_OF(ncclAllGather)});
  find(library.send, {MOTLEY_NAME_OF(ncclSend)});
  find(library.recv, {MOTLEY_NAME_OF(ncclRecv)});
  if (missing == nullptr) return &library;
  return absl::NotFoundError(absl::StrFormat(
      "NCCL cannot be loaded: %s lacks %s(). %s", Path(), missing, kRemedy));
}

}  // namespace

absl::StatusOr<const Library*> Load(bool across_hosts) {
  static const auto* const kLoaded = [&] {
    Configure(across_hosts);
    return new absl::StatusOr<const Library*>(Open());
  }();
  return *kLoaded;
}

}  // namespace motley::cuda::nccl

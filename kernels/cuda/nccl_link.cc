#include "kernels/cuda/nccl_link.h"

#include <cuda_runtime.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/cuda/combine.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_library.h"

namespace motley::cuda {
namespace {

constexpr nccl::DataType kFloat = nccl::DataType::kFloat32;

const nccl::Library& Nccl() { return *nccl::Load(false).value(); }

absl::Status StatusOf(nccl::Result result) {
  if (result == nccl::Result::kSuccess) return absl::OkStatus();
  const absl::string_view detail = Nccl().get_last_error(nullptr);
  return absl::InternalError(absl::StrFormat(
      "NCCL failed to start: %s%s%s.", Nccl().get_error_string(result),
      detail.empty() ? "" : ": ", detail));
}

class NcclLink final : public PeerLink {
 public:
  NcclLink(nccl::Communicator* communicator, const LinkEnd& end,
           float* gathered)
      : communicator_(communicator), end_(end), gathered_(gathered) {}

  void Attach(Backend& backend) override { device_ = &DeviceOf(backend); }

  void Send(ConstMatrix rows) override {
    Check(nccl_.send(rows.data, rows.size(), kFloat, 1 - end_.rank,
                     communicator_, device_->stream));
  }

  void Receive(Matrix rows) override {
    Check(nccl_.recv(rows.data, rows.size(), kFloat, 1 - end_.rank,
                     communicator_, device_->stream));
  }

  // An all-reduce sums in an order that depends on a value's place in the
  // buffer, and so on the batch. Short steps gather the parts instead, which
  // also takes half as many hops around the ring.
  void AddUp(Matrix part, Matrix sum) override {
    if (part.rows <= kDecodeRows) {
      Check(nccl_.all_gather(part.data, gathered_, part.size(), kFloat,
                             communicator_, device_->stream));
      AddParts(*device_, gathered_, end_.ranks, part.data, sum);
    } else {
      Check(nccl_.all_reduce(part.data, part.data, part.size(), kFloat,
                             nccl::Reduction::kSum, communicator_,
                             device_->stream));
      AddParts(*device_, part.data, 1, part.data, sum);
    }
  }

 private:
  void Check(nccl::Result result) {
    if (result == nccl::Result::kSuccess) return;
    device_->Fail("reach a peer through NCCL", nccl_.get_error_string(result));
  }

  const nccl::Library& nccl_ = Nccl();
  nccl::Communicator* const communicator_;
  const LinkEnd end_;
  float* const gathered_;  // [ranks, kDecodeRows, width]
  Device* device_ = nullptr;
};

}  // namespace

absl::StatusOr<std::string> StartNccl(bool across_hosts) {
  RETURN_IF_ERROR(nccl::Load(across_hosts).status());
  int version = 0;
  RETURN_IF_ERROR(StatusOf(Nccl().get_version(&version)));
  return absl::StrFormat("%d.%d.%d", version / 10000, version / 100 % 100,
                         version % 100);
}

absl::StatusOr<std::string> NameNcclLink() {
  nccl::UniqueId id = {};
  RETURN_IF_ERROR(StatusOf(Nccl().get_unique_id(&id)));
  return std::string(id.data(), id.size());
}

absl::StatusOr<std::unique_ptr<PeerLink>> JoinNcclLink(absl::string_view name,
                                                       const LinkEnd& end,
                                                       Backend& backend) {
  nccl::UniqueId id = {};
  if (name.size() != id.size()) {
    return absl::InvalidArgumentError("The link's name is not one of NCCL's.");
  }
  std::ranges::copy(name, id.begin());
  nccl::Communicator* communicator = nullptr;
  RETURN_IF_ERROR(
      StatusOf(Nccl().comm_init_rank(&communicator, end.ranks, id, end.rank)));

  void* gathered = nullptr;
  if (const cudaError_t error = cudaMalloc(
          &gathered, sizeof(float) * end.ranks * kDecodeRows * end.width)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The link's buffer cannot be had: %s.", cudaGetErrorString(error)));
  }
  auto link = std::make_unique<NcclLink>(communicator, end,
                                         static_cast<float*>(gathered));
  link->Attach(backend);
  return link;
}

}  // namespace motley::cuda

#include "kernels/cuda/card_ferry.h"

#include <array>

#include "glog/logging.h"
#include "kernels/cuda/repack.h"

namespace motley::cuda {
namespace {

class CardFerry final : public Ferry {
 public:
  CardFerry(Device& device, Transfers& transfers, std::span<std::byte> memory)
      : device_(device), transfers_(transfers) {
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    const size_t dock_bytes = memory.size() / kDocks;
    for (Dock& dock : docks_) {
      dock.memory = memory.first(dock_bytes);
      memory = memory.subspan(dock_bytes);
      Check(cudaEventCreateWithFlags(&dock.loaded, cudaEventDisableTiming));
      Check(cudaEventCreateWithFlags(&dock.unloaded, cudaEventDisableTiming));
    }
  }
  CardFerry(const CardFerry&) = delete;
  CardFerry& operator=(const CardFerry&) = delete;

  ~CardFerry() override {
    if (stream_ == nullptr) return;
    cudaStreamSynchronize(stream_);
    for (const Dock& dock : docks_) {
      cudaEventDestroy(dock.loaded);
      cudaEventDestroy(dock.unloaded);
    }
    cudaStreamDestroy(stream_);
  }

  bool Pin(const HostedWeights& weights) override {
    bool pinned = true;
    for (const HostedSlice& slice : weights.slices) {
      pinned &= transfers_.Pin(
          {const_cast<std::byte*>(slice.data),
           static_cast<size_t>(slice.matrix_bytes * weights.shape.matrices)});
    }
    return pinned;
  }

  void Fetch(const HostedWeights& from, Range matrices, int dock) override {
    Copy(from, matrices, docks_[dock]);
    Check(cudaEventRecord(docks_[dock].loaded, stream_));
  }

  void Unload(int dock, Weights to) override {
    Check(cudaStreamWaitEvent(device_.stream, docks_[dock].loaded, 0));
    Repack(device_, docks_[dock].cargo, to);
    Check(cudaEventRecord(docks_[dock].unloaded, device_.stream));
  }

  void Deliver(const HostedWeights& from, int matrix, Weights to,
               int place) override {
    Copy(from, {matrix, matrix + 1}, docks_[0]);
    to.data += place * CardMatrixBytes(to.type, to.rows, to.cols);
    to.matrices = 1;
    Device aside = device_;
    aside.stream = stream_;
    Repack(aside, docks_[0].cargo, to);
    if (aside.failure != nullptr) {
      device_.Fail(aside.failed_action, aside.failure);
    }
  }

  bool Delivered() override {
    const cudaError_t state = cudaStreamQuery(stream_);
    return state != cudaErrorNotReady && Check(state);
  }

 private:
  struct Dock {
    std::span<std::byte> memory;
    Cargo cargo;
    cudaEvent_t loaded = nullptr;
    cudaEvent_t unloaded = nullptr;
  };

  void Copy(const HostedWeights& from, Range matrices, Dock& dock) {
    CHECK_LE(matrices.size() * from.matrix_bytes(), std::ssize(dock.memory));
    Check(cudaStreamWaitEvent(stream_, dock.unloaded, 0));
    dock.cargo.count = 0;
    std::byte* to = dock.memory.data();
    for (HostedSlice slice : from.slices) {
      const int64_t bytes = matrices.size() * slice.matrix_bytes;
      Check(cudaMemcpyAsync(to,
                            slice.data + matrices.begin * slice.matrix_bytes,
                            bytes, cudaMemcpyHostToDevice, stream_));
      slice.data = to;
      dock.cargo.slices[dock.cargo.count++] = slice;
      to += bytes;
    }
  }

  bool Check(cudaError_t error) {
    return device_.Check(error, "fetch experts");
  }

  Device& device_;
  Transfers& transfers_;
  cudaStream_t stream_ = nullptr;
  std::array<Dock, kDocks> docks_;
};

}  // namespace

std::unique_ptr<Ferry> MakeCardFerry(Device& device, Transfers& transfers,
                                     std::span<std::byte> docks) {
  return std::make_unique<CardFerry>(device, transfers, docks);
}

}  // namespace motley::cuda

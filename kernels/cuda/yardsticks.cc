#include "kernels/cuda/yardsticks.h"

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/yardstick_kernels.h"
#include "kernels/quant/half.h"

namespace motley::cuda {
namespace {

// A stream and some memory.
class OnCard : public Yardstick {
 public:
  explicit OnCard(int card) {
    if (!device_.Check(cudaSetDevice(card), "start")) return;
    device_.Check(
        cudaStreamCreateWithFlags(&device_.stream, cudaStreamNonBlocking),
        "make a stream");
  }
  OnCard(const OnCard&) = delete;
  OnCard& operator=(const OnCard&) = delete;

  ~OnCard() override {
    if (device_.stream == nullptr) return;
    cudaStreamSynchronize(device_.stream);
    if (device_.blas != nullptr) cublasDestroy(device_.blas);
    for (void* allocation : allocations_) cudaFree(allocation);
    cudaStreamDestroy(device_.stream);
  }

  absl::Status Finish() final {
    if (ok()) device_.Check(cudaStreamSynchronize(device_.stream), "finish");
    if (ok()) return absl::OkStatus();
    return absl::InternalError(absl::StrFormat(
        "The card failed to %s: %s. See with nvidia-smi whether another "
        "program uses it.",
        device_.failed_action, device_.failure));
  }

 protected:
  bool ok() const { return device_.failure == nullptr; }

  // Empty after a failure.
  std::span<uint32_t> NewNoise(int64_t bytes) {
    bytes = CardBlockBytes(bytes);
    void* memory = nullptr;
    if (!ok() ||
        !device_.Check(cudaMalloc(&memory, bytes), "allocate memory")) {
      return {};
    }
    allocations_.push_back(memory);
    const std::span words(static_cast<uint32_t*>(memory),
                          bytes / sizeof(uint32_t));
    FillWithNoise(device_, words);
    return words;
  }

  Device device_;

 private:
  std::vector<void*> allocations_;
};

class StreamingRead final : public OnCard {
 public:
  StreamingRead(int card, int64_t bytes)
      : OnCard(card), words_(NewNoise(bytes)) {}

  void Enqueue() override { ReadThrough(device_, words_); }

 private:
  const std::span<uint32_t> words_;
};

class Blas final : public OnCard {
 public:
  Blas(int card, const BlasProduct& product) : OnCard(card), product_(product) {
    const int64_t value_bytes = product.half ? sizeof(Half) : sizeof(float);
    for (int copy = 0; copy < product.copies; ++copy) {
      weights_.push_back(
          NewNoise(value_bytes * product.outputs * product.inputs).data());
    }
    in_ = NewNoise(value_bytes * product.rows * product.inputs).data();
    out_ = NewNoise(value_bytes * product.rows * product.outputs).data();

    cudaDeviceProp properties = {};
    device_.Check(cudaGetDeviceProperties(&properties, card),
                  "describe itself");
    half_sums_ = product.half && ArchOf(10 * properties.major +
                                        properties.minor) == Arch::kSm60;
    if (ok()) CheckBlas(cublasCreate(&device_.blas));
    if (ok()) CheckBlas(cublasSetStream(device_.blas, device_.stream));
  }

  void Enqueue() override {
    half_sums_ ? Multiply(ToHalf(1), ToHalf(0), CUBLAS_COMPUTE_16F)
               : Multiply(1.0F, 0.0F, CUBLAS_COMPUTE_32F);
  }

 private:
  template <typename Sum>
  void Multiply(Sum one, Sum zero, cublasComputeType_t sums) {
    const auto [half, rows, inputs, outputs, copies] = product_;
    const cudaDataType_t type = half ? CUDA_R_16F : CUDA_R_32F;
    CheckBlas(cublasGemmEx(device_.blas, CUBLAS_OP_T, CUBLAS_OP_N, outputs,
                           rows, inputs, &one, weights_[next_], type, inputs,
                           in_, type, inputs, &zero, out_, type, outputs, sums,
                           CUBLAS_GEMM_DEFAULT));
    next_ = (next_ + 1) % copies;
  }

  void CheckBlas(cublasStatus_t result) {
    if (result == CUBLAS_STATUS_SUCCESS) return;
    device_.Fail("run cuBLAS", cublasGetStatusString(result));
  }

  const BlasProduct product_;
  bool half_sums_ = false;
  std::vector<const void*> weights_;
  int next_ = 0;
  const void* in_ = nullptr;
  void* out_ = nullptr;
};

absl::StatusOr<std::unique_ptr<Yardstick>> Ready(
    std::unique_ptr<Yardstick> yardstick) {
  RETURN_IF_ERROR(yardstick->Finish());
  return yardstick;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Yardstick>> MakeStreamingRead(int card,
                                                             int64_t bytes) {
  return Ready(std::make_unique<StreamingRead>(card, bytes));
}

absl::StatusOr<std::unique_ptr<Yardstick>> MakeBlasProduct(
    int card, const BlasProduct& product) {
  return Ready(std::make_unique<Blas>(card, product));
}

}  // namespace motley::cuda

// cuBLAS. Its matrices are stored by columns.

#include <cublas_v2.h>

#include <span>
#include <vector>

#include "base/units.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/instructions.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/rig.h"
#include "tests/virtual_gpu/streams.h"

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  std::span<std::byte> workspace;
};

namespace motley::virtual_gpu {
namespace {

// Poisoning all of a workspace would take longer than a small product.
constexpr size_t kSpoiledWorkspaceBytes = 64 * kKiB;

cublasStatus_t RefuseBlas(cublasStatus_t status, const char* rule) {
  Refuse(cudaPeekAtLastError(), rule);
  return status;
}

float Read(const void* numbers, cudaDataType type, int64_t index) {
  return type == CUDA_R_32F
             ? static_cast<const float*>(numbers)[index]
             : WidenHalf(static_cast<const uint16_t*>(numbers)[index]);
}

struct Matrix {
  int stored_rows() const { return op == CUBLAS_OP_N ? rows : cols; }
  int stored_cols() const { return op == CUBLAS_OP_N ? cols : rows; }
  bool fits_stride() const { return stride >= max(1, stored_rows()); }

  void Open() const {
    if (rows == 0 || cols == 0) return;
    const size_t number_bytes = type == CUDA_R_32F ? 4 : 2;
    if (reinterpret_cast<uintptr_t>(data) % number_bytes != 0) {
      Fault("a matrix for cuBLAS is misaligned");
    }
    OpenAllocation(data, number_bytes * (int64_t{stride} * (stored_cols() - 1) +
                                         stored_rows()));
  }

  // By columns, without gaps, after `op`.
  std::vector<float> ToFloats() const {
    std::vector<float> floats(int64_t{rows} * cols);
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = 0; row < rows; ++row) {
        floats[col * rows + row] =
            Read(data, type,
                 op == CUBLAS_OP_N ? col * stride + row : row * stride + col);
      }
    }
    return floats;
  }

  void Write(int64_t row, int64_t col, float value) const {
    void* numbers = const_cast<void*>(data);
    if (type == CUDA_R_32F) {
      static_cast<float*>(numbers)[col * stride + row] = value;
    } else {
      static_cast<uint16_t*>(numbers)[col * stride + row] = NarrowToHalf(value);
    }
  }

  const void* data;
  cudaDataType type;
  cublasOperation_t op;
  int rows;  // After `op`.
  int cols;
  int stride;
};

// c = alpha * a * b + beta * c.
struct Product {
  void operator()() const {
    ++TheRig().counts.blas_calls;
    if (!workspace.empty()) {
      OpenAllocation(workspace.data(), workspace.size());
      memset(workspace.data(), kPoison,
             min(workspace.size(), kSpoiledWorkspaceBytes));
    }
    for (const Matrix& matrix : {a, b, c}) matrix.Open();
    const std::vector<float> left = a.ToFloats();
    const std::vector<float> right = b.ToFloats();
    std::vector<float> sums;
    for (int64_t col = 0; col < c.cols; ++col) {
      sums.assign(c.rows, 0);
      for (int64_t k = 0; k < a.cols; ++k) {
        AddMultiple(&left[k * a.rows], right[col * b.rows + k], sums);
      }
      for (int row = 0; row < c.rows; ++row) {
        const float old =
            beta == 0 ? 0 : Read(c.data, c.type, col * c.stride + row);
        c.Write(row, col, alpha * sums[row] + beta * old);
      }
    }
  }

  void AddMultiple(const float* column, float factor,
                   std::span<float> sums) const {
    if (!half_sums) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += column[i] * factor;
      return;
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] = WidenHalf(HalfFma(column[i], factor, sums[i]));
    }
  }

  Matrix a, b, c;
  float alpha, beta;
  bool half_sums;
  std::span<std::byte> workspace;
};

}  // namespace
}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_ARCH_MISMATCH:
      return "the function requires an architectural feature absent from the "
             "device";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the requested functionality is not supported";
    default:
      return "an error that the virtual GPU never gives";
  }
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto lock = gpu::Lock();
  if (gpu::CheckDevice() != cudaSuccess ||
      gpu::CheckNotCapturing("cublasCreate() allocates") != cudaSuccess) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  if (gpu::TheRig().cards[gpu::CurrentDevice()].sm < 50) {
    return CUBLAS_STATUS_ARCH_MISMATCH;
  }
  *handle = new cublasContext{gpu::CurrentDevice()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  const auto lock = gpu::Lock();
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  gpu::WaitForDevice(handle->device);
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = stream;
  handle->workspace = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t bytes) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) {
    return gpu::RefuseBlas(CUBLAS_STATUS_INVALID_VALUE,
                           "cuBLAS's workspace must be aligned to 256 bytes");
  }
  handle->workspace = {static_cast<std::byte*>(workspace), bytes};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op,
                            cublasOperation_t b_op, int m, int n, int k,
                            const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta,
                            void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algorithm*/) {
  const auto lock = gpu::Lock();
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (handle->device != gpu::CurrentDevice()) {
    gpu::Fault(
        "the cuBLAS handle is another card's; each host thread must call "
        "cudaSetDevice()");
  }
  const bool half_sums = compute == CUBLAS_COMPUTE_16F;
  const cudaDataType sum_type = half_sums ? CUDA_R_16F : CUDA_R_32F;
  if (a_type != b_type || (c_type != a_type && c_type != sum_type) ||
      (half_sums && a_type != CUDA_R_16F)) {
    return gpu::RefuseBlas(CUBLAS_STATUS_NOT_SUPPORTED,
                           "cublasGemmEx() lacks this combination of types");
  }
  if (half_sums) {
    gpu::RequireHalfArithmetic(gpu::TheRig().cards[handle->device].sm);
  }
  const gpu::Product product = {{a, a_type, a_op, m, k, lda},
                                {b, b_type, b_op, k, n, ldb},
                                {c, c_type, CUBLAS_OP_N, m, n, ldc},
                                gpu::Read(alpha, sum_type, 0),
                                gpu::Read(beta, sum_type, 0),
                                half_sums,
                                handle->workspace};
  if (m < 0 || n < 0 || k < 0 || !product.a.fits_stride() ||
      !product.b.fits_stride() || !product.c.fits_stride()) {
    return gpu::RefuseBlas(
        CUBLAS_STATUS_INVALID_VALUE,
        "a size is negative, or a leading dimension is less than a column");
  }
  if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;
  if (handle->workspace.empty() && gpu::IsCapturing(handle->stream)) {
    gpu::Fault(
        "in a capture cuBLAS allocates unless it has a workspace, which "
        "cublasSetStream() takes away");
  }
  return gpu::Enqueue(handle->stream, product) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

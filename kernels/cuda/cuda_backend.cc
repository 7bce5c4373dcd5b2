#include "kernels/cuda/cuda_backend.h"

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/progress.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/beat.h"
#include "kernels/cuda/card_ferry.h"
#include "kernels/cuda/card_sampler.h"
#include "kernels/cuda/combine.h"
#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/fused.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/matvec.h"
#include "kernels/cuda/pack.h"
#include "kernels/cuda/plain_product.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/transfers.h"

namespace motley {
namespace {

// A step may restore many checkpoints, over a single lane.
constexpr int64_t kLongCopyBytes = kMiB;

// Room for weights on their way, and for a step's input and output.
int64_t PinnedBytes(const WorkBounds& bounds) {
  return std::clamp(bounds.matrix_weights, kMiB, 8 * kMiB) +
         2 * int64_t{sizeof(float)} * bounds.rows * bounds.width;
}

class Graph final : public Recording {
 public:
  Graph(cuda::Device& device, absl::FunctionRef<void()> enqueue)
      : device_(device) {
    if (!Check(cudaStreamBeginCapture(device.stream,
                                      cudaStreamCaptureModeThreadLocal))) {
      return;
    }
    enqueue();
    cudaGraph_t graph = nullptr;
    if (!Check(cudaStreamEndCapture(device.stream, &graph))) return;
    // Uploading takes the graph's memory now, not in the middle of a request.
    if (Check(cudaGraphInstantiate(&graph_, graph, 0))) {
      Check(cudaGraphUpload(graph_, device.stream));
    }
    cudaGraphDestroy(graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    if (graph_ != nullptr) cudaGraphExecDestroy(graph_);
  }

  void Replay() override {
    device_.Check(cudaGraphLaunch(graph_, device_.stream), "launch a graph");
  }

 private:
  bool Check(cudaError_t error) {
    return device_.Check(error, "capture a graph");
  }

  cuda::Device& device_;
  cudaGraphExec_t graph_ = nullptr;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options) : card_(options.card) {
    device_.plain = options.plain;
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  ~CudaBackend() override {
    if (device_.stream == nullptr) return;
    MakeCurrent();
    cudaStreamSynchronize(device_.stream);
    if (device_.blas != nullptr) cublasDestroy(device_.blas);
    for (void* allocation : allocations_) cudaFree(allocation);
    cudaStreamDestroy(device_.stream);
  }

  absl::Status Start(int64_t arena_bytes) {
    MakeCurrent();
    cudaDeviceProp card = {};
    device_.Check(cudaGetDeviceProperties(&card, card_), "describe itself");
    RETURN_IF_ERROR(status());
    card_name_ = card.name;
    device_.arch = cuda::ArchOf(card.major * 10 + card.minor);
    device_.multiprocessors = card.multiProcessorCount;
    device_.block_shared_bytes = static_cast<int>(
        std::max(card.sharedMemPerBlock, card.sharedMemPerBlockOptin));

    device_.Check(
        cudaStreamCreateWithFlags(&device_.stream, cudaStreamNonBlocking),
        "make a stream");
    RETURN_IF_ERROR(status());
    CheckBlas(cublasCreate(&device_.blas));
    RETURN_IF_ERROR(status());
    CheckBlas(cublasSetStream(device_.blas, device_.stream));
    device_.progress = static_cast<uint32_t*>(
        transfers_.Map(std::as_writable_bytes(std::span(progress_.get(), 1))));
    if (arena_bytes > 0) {
      ASSIGN_OR_RETURN(std::byte * arena, Take(arena_bytes));
      arena_ = absl::MakeSpan(arena, arena_bytes);
    }
    return status();
  }

  cuda::Device& device() { return device_; }

  absl::string_view name() const override {
    constexpr const char* kNames[] = {"cuda-fp32", "cuda-half2", "cuda-dp4a",
                                      "cuda-tensor"};
    return device_.plain ? "cuda-plain"
                         : kNames[static_cast<int>(device_.arch)];
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    ASSIGN_OR_RETURN(std::byte * memory, Take(bytes));
    Clear(memory, bytes);
    return memory;
  }

  absl::StatusOr<Weights> LoadWeights(const WeightSource& source) override {
    const int64_t matrix_bytes =
        CardMatrixBytes(source.type, source.rows(), source.cols);
    ASSIGN_OR_RETURN(std::byte * memory,
                     Allocate(source.matrices * matrix_bytes));
    const Weights weights = cuda::Pack(device_, transfers_, source, memory);
    RETURN_IF_ERROR(status());
    return weights;
  }

  absl::StatusOr<std::unique_ptr<Ferry>> MakeFerry(
      int64_t dock_bytes) override {
    const size_t bytes = Ferry::kDocks * CardBlockBytes(dock_bytes);
    ASSIGN_OR_RETURN(std::byte * docks, Take(bytes));
    auto ferry = cuda::MakeCardFerry(device_, transfers_, {docks, bytes});
    RETURN_IF_ERROR(status());
    return ferry;
  }

  absl::Status ReserveWorkspace(const WorkBounds& bounds) override {
    MakeCurrent();
    transfers_.Reserve(PinnedBytes(bounds));
    cuda::Workspace& workspace = device_.workspace;
    workspace.bytes = CardWorkspaceBytes(bounds);
    ASSIGN_OR_RETURN(workspace.data, Take(workspace.bytes));
    device_.counters = workspace.Take<uint32_t>(kCounters);
    Clear(device_.counters, kCounters * sizeof(uint32_t));
    CheckBlas(cublasSetWorkspace(device_.blas,
                                 workspace.Take<std::byte>(kBlasWorkspaceBytes),
                                 kBlasWorkspaceBytes));
    return status();
  }

  absl::Status Join(Group& group) override {
    const Board& host = group.board();
    void* mapped = transfers_.Map(
        {reinterpret_cast<std::byte*>(host.header),
         static_cast<size_t>(Board::Bytes(host.members, host.slot_floats))});
    RETURN_IF_ERROR(status());
    board_ = BoardAt(mapped, host.members, host.slot_floats, host.own);
    ASSIGN_OR_RETURN(std::byte * round, Allocate(sizeof(uint32_t)));
    round_ = reinterpret_cast<uint32_t*>(round);
    return absl::OkStatus();
  }

  void Pin(absl::Span<std::byte> host) override { transfers_.Pin(host); }

  std::unique_ptr<Recording> Record(
      absl::FunctionRef<void()> enqueue) override {
    if (device_.plain) return nullptr;
    return std::make_unique<Graph>(device_, enqueue);
  }

  void Upload(const void* host, int64_t bytes, void* device) override {
    MakeCurrent();
    transfers_.Upload(host, bytes, device);
    if (bytes >= kLongCopyBytes) Beat(device_);
  }

  void Download(const void* device, int64_t bytes, void* host) override {
    transfers_.Download(device, bytes, host);
    if (bytes >= kLongCopyBytes) Beat(device_);
  }

  void GatherRows(ConstMatrix in, const int32_t* rows, Matrix out) override {
    cuda::GatherRows(device_, in, rows, out);
  }

  void Clear(Matrix x) override { Clear(x.data, x.size() * sizeof(float)); }

  absl::Status Finish() override {
    transfers_.Wait();
    RETURN_IF_ERROR(status());
    sampler_.Collect();
    return absl::OkStatus();
  }

  void RmsNorm(ConstMatrix in, const float* weight, float epsilon,
               Matrix out) override {
    cuda::Norm(device_, in, weight, /*bias=*/nullptr, epsilon, out);
  }

  void LayerNorm(ConstMatrix in, const float* weight, const float* bias,
                 float epsilon, Matrix out) override {
    cuda::Norm(device_, in, weight, bias, epsilon, out);
  }

  void MatMul(ConstMatrix in,
              std::initializer_list<Product> products) override {
    Multiply(in, Routes{}, products);
  }

  void AddBias(const float* bias, Matrix x) override {
    cuda::AddBias(device_, bias, x);
  }

  void Gate(Activation activation, ConstMatrix gate, Matrix x) override {
    cuda::Gate(device_, activation, gate, x);
  }

  void ComputeTurns(const Position* positions, const RotaryPair* pairs,
                    Matrix turns) override {
    cuda::ComputeTurns(device_, positions, pairs, turns);
  }

  void Rotate(ConstMatrix turns, Pairing pairing, int head_size,
              Matrix x) override {
    cuda::Rotate(device_, turns, pairing, head_size, x);
  }

  void StoreKv(const Batch& batch, ConstMatrix keys, ConstMatrix values,
               const KvCache& cache) override {
    cuda::StoreKv(device_, batch, keys, values, cache);
  }

  void Attend(const Batch& batch, ConstMatrix queries, const KvCache& cache,
              Matrix out) override {
    cuda::Attend(device_, batch, queries, cache, /*gate=*/{}, out);
  }

  void Convolve(const Batch& batch, ConstMatrix in, ConstMatrix taps,
                Matrix states, Matrix out) override {
    cuda::Convolve(device_, batch, in, taps, states, out);
  }

  void DeltaRule(const Batch& batch, const DeltaInputs& in, Matrix states,
                 Matrix out) override {
    cuda::DeltaRule(device_, batch, in, states, out);
  }

  void ChooseRoutes(ConstMatrix logits, Routes routes) override {
    cuda::ChooseRoutes(device_, logits, routes);
  }

  void PlaceRoutes(Routes in, const int32_t* places, int32_t* uses,
                   Routes out) override {
    cuda::PlaceRoutes(device_, in, places, uses, out);
  }

  void ExpertMatMul(ConstMatrix in, Routes routes,
                    std::initializer_list<Product> products) override {
    Multiply(in, routes, products);
  }

  void AddRouted(ConstMatrix results, Routes routes, Matrix out) override {
    cuda::AddRouted(device_, results, routes, out);
  }

  void Combine(const Contribution& own, Matrix sum) override {
    cuda::Combine(device_, board_, round_, own, sum);
  }

  bool RunFused(const Pass& pass, const HalfLayer& layer, ConstMatrix in,
                Matrix out, Scratch scratch) override {
    if (device_.plain || in.rows > kDecodeRows) return false;
    cuda::RunFused(device_, pass, layer, in, out, scratch);
    return true;
  }

  void Sample(Matrix logits, absl::Span<Draw> draws) override {
    if (!draws.empty()) sampler_.Enqueue(logits, draws);
  }

 private:
  void MakeCurrent() { device_.Check(cudaSetDevice(card_), "start"); }

  void CheckBlas(cublasStatus_t result) {
    if (result == CUBLAS_STATUS_SUCCESS) return;
    device_.Fail("start cuBLAS", cublasGetStatusString(result));
  }

  absl::Status status() const {
    if (device_.failure == nullptr) return absl::OkStatus();
    return absl::InternalError(absl::StrFormat(
        "The %s failed to %s: %s. `nvidia-smi` and `dmesg` may say more.",
        card_name_, device_.failed_action, device_.failure));
  }

  absl::StatusOr<std::byte*> Take(int64_t bytes) {
    if (CardBlockBytes(bytes) <= std::ssize(arena_)) {
      std::byte* memory = arena_.data();
      arena_.remove_prefix(CardBlockBytes(bytes));
      return memory;
    }
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, bytes);
    if (error == cudaErrorMemoryAllocation) return OutOfMemory(bytes);
    if (!device_.Check(error, "allocate memory")) return status();
    allocations_.push_back(memory);
    return static_cast<std::byte*>(memory);
  }

  void Clear(void* memory, int64_t bytes) {
    if (bytes == 0) return;
    device_.Check(cudaMemsetAsync(memory, 0, bytes, device_.stream),
                  "clear memory");
  }

  absl::Status OutOfMemory(int64_t bytes) const {
    cudaGetLastError();  // Forgets it.
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The %s has %s free, and %s are needed. Stop other programs that use "
        "it, or pass a smaller -c or -ngl.",
        card_name_, FormatBytes(static_cast<int64_t>(free_bytes)),
        FormatBytes(bytes)));
  }

  // Without routes the product is dense.
  void Multiply(ConstMatrix in, Routes routes,
                std::initializer_list<Product> all) {
    std::vector<Product> products;
    for (const Product& product : all) {
      if (product.weights.rows > 0) products.push_back(product);
    }
    const bool dense = routes.data == nullptr;
    if (device_.plain) {
      for (const Product& p : products) PlainProduct(device_, in, routes, p);
    } else if ((dense ? in.rows : routes.rows) <= kDecodeRows) {
      std::vector<cuda::MatVec> matvecs;
      matvecs.reserve(products.size());
      for (const auto& [weights, out, accumulate] : products) {
        matvecs.push_back(
            {weights, {in}, out, accumulate ? out.data : nullptr, routes});
      }
      MatVecs(device_, matvecs);
    } else if (dense) {
      Gemm(device_, in, products);
      Beat(device_);
    } else {
      ExpertGemm(device_, in, routes, products);
      Beat(device_);
    }
  }

  const int card_;
  std::string card_name_ = "card";
  cuda::Device device_;
  const std::unique_ptr<ProgressPage> progress_ =
      std::make_unique<ProgressPage>();
  cuda::Transfers transfers_{device_};
  cuda::CardSampler sampler_{device_, transfers_};
  Board board_;
  uint32_t* round_ = nullptr;
  std::vector<void*> allocations_;
  absl::Span<std::byte> arena_;  // What is left of it.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaOptions& options) {
  auto backend = std::make_unique<CudaBackend>(options);
  RETURN_IF_ERROR(backend->Start(options.arena_bytes));
  return backend;
}

cuda::Device& cuda::DeviceOf(Backend& backend) {
  return dynamic_cast<CudaBackend&>(backend).device();
}

}  // namespace motley

#ifndef MOTLEY_KERNELS_REFERENCE_REFERENCE_BACKEND_H_
#define MOTLEY_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

#include <vector>

#include "base/mapped_memory.h"
#include "kernels/backend.h"
#include "kernels/reference/sampler.h"

namespace motley {

// Plain scalar code that reads like the equations, on one thread and in host
// memory. It is the oracle for the other backends: it sums in double and rounds
// nothing but the key-value cache.
class ReferenceBackend : public Backend {
 public:
  absl::string_view name() const override { return "reference"; }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override;
  absl::StatusOr<Weights> LoadWeights(const WeightSource& source) override;
  absl::Status ReserveWorkspace(const WorkBounds& bounds) override;
  absl::Status Join(Group& group) override;

  void Upload(const void* host, int64_t bytes, void* device) override;
  void Download(const void* device, int64_t bytes, void* host) override;
  void GatherRows(ConstMatrix in, const int32_t* rows, Matrix out) override;
  void Clear(Matrix x) override;
  absl::Status Finish() override { return absl::OkStatus(); }

  void RmsNorm(ConstMatrix in, const float* weight, float epsilon,
               Matrix out) override;
  void LayerNorm(ConstMatrix in, const float* weight, const float* bias,
                 float epsilon, Matrix out) override;
  void MatMul(ConstMatrix in, std::initializer_list<Product> products) override;
  void AddBias(const float* bias, Matrix x) override;
  void Gate(Activation activation, ConstMatrix gate, Matrix x) override;

  void ComputeTurns(const Position* positions, const RotaryPair* pairs,
                    Matrix turns) override;
  void Rotate(ConstMatrix turns, Pairing pairing, int head_size,
              Matrix x) override;
  void StoreKv(const Batch& batch, ConstMatrix keys, ConstMatrix values,
               const KvCache& cache) override;
  void Attend(const Batch& batch, ConstMatrix queries, const KvCache& cache,
              Matrix out) override;

  void Convolve(const Batch& batch, ConstMatrix in, ConstMatrix taps,
                Matrix states, Matrix out) override;
  void DeltaRule(const Batch& batch, const DeltaInputs& in, Matrix states,
                 Matrix out) override;

  void ChooseRoutes(ConstMatrix logits, Routes routes) override;
  void PlaceRoutes(Routes in, const int32_t* places, int32_t* uses,
                   Routes out) override;
  void ExpertMatMul(ConstMatrix in, Routes routes,
                    std::initializer_list<Product> products) override;
  void AddRouted(ConstMatrix results, Routes routes, Matrix out) override;

  void Combine(const Contribution& own, Matrix sum) override;
  void Sample(Matrix logits, absl::Span<Draw> draws) override;

 protected:
  // Called before a long wait for other members.
  virtual void Rest() {}

  static void DrawRow(Sampler& sampler, ConstMatrix logits, int row,
                      Draw& draw);

 private:
  Group* group_ = nullptr;
  uint32_t round_ = 0;
  Sampler sampler_;
  std::vector<MappedMemory> chunks_;
  absl::Span<std::byte> unused_;  // The rest of the newest chunk.
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

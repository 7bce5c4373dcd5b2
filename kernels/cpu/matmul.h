#ifndef MOTLEY_KERNELS_CPU_MATMUL_H_
#define MOTLEY_KERNELS_CPU_MATMUL_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/operands.h"

namespace motley::cpu {

// Rounds the input of some products once, cuts all of them into tiles, and
// runs those as one parallel loop. A dense product is the case in which every
// row goes to expert 0.
class MatMuls {
 public:
  static int64_t WorkspaceBytes(int64_t input_values);

  // `workspace` has WorkspaceBytes(input_values). All must outlive this object.
  MatMuls(const KernelSet& kernels, ThreadPool& pool, int64_t input_values,
          std::byte* workspace);

  void Dense(ConstMatrix in, std::initializer_list<Product> products);
  void Routed(ConstMatrix in, Routes routes,
              std::initializer_list<Product> products);

 private:
  // One input row times one matrix gives one output row.
  struct Use {
    auto operator<=>(const Use&) const = default;

    int matrix;
    int input;
    int output;
  };

  struct Task {
    TensorType type;
    Tile tile;
  };

  // The input as weights of one block length want it.
  struct Operand {
    const void* row(int index) const { return data + index * row_bytes; }

    const std::byte* data;
    int64_t row_bytes;
  };

  void Run(ConstMatrix in, std::initializer_list<Product> products);
  Operand Prepare(ConstMatrix in, int block_values);
  void AddJobs(const Product& product, const Operand& operand);
  void CutJobsIntoTasks();

  const KernelSet& kernels_;
  ThreadPool& pool_;
  const int64_t input_values_;
  std::byte* const workspace_;

  // Kept between calls for their capacity.
  std::vector<Use> uses_;  // Sorted by matrix.
  std::vector<const void*> inputs_;
  std::vector<float*> outputs_;
  std::vector<Task> jobs_;  // Whole matrices.
  std::vector<Task> tasks_;
};

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_MATMUL_H_

// Stands in for CUDA's tensor core interface: m16n16k16, halves in, floats out.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_MMA_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_MMA_H_

#include <cuda_fp16.h>

namespace motley::virtual_gpu {

template <Operand kOperand, typename T>
struct Fragment {
  using element_type = T;
  static constexpr int num_elements = FragmentSize(kOperand);

  // Calls `visit(element of x, the same in memory)`.
  template <typename Self, typename Pointer, typename Visitor>
  static void Pair(Self& self, Pointer start, size_t stride, bool by_rows,
                   Visitor visit) {
    const int lane = LaneOfThread();
    for (int i = 0; i < num_elements; ++i) {
      const int index = FragmentIndex(kOperand, lane, i);
      const int row = index / 16;
      const int col = index % 16;
      visit(self.x[i],
            start[by_rows ? row * stride + col : col * stride + row]);
    }
  }

  // Neither is promised to order memory as __syncwarp() does, so lanes load
  // before they meet, and store after.
  void Load(const T* start, unsigned stride, bool by_rows, Site site) {
    Pair(*this, start, stride, by_rows, [](T& to, T from) { to = from; });
    MeetAtMatrix(start, stride * sizeof(T), site);
  }
  void Store(T* start, unsigned stride, bool by_rows, Site site) const {
    MeetAtMatrix(start, stride * sizeof(T), site);
    Pair(*this, start, stride, by_rows, [](T from, T& to) { to = from; });
  }

  T x[num_elements];
};

}  // namespace motley::virtual_gpu

namespace nvcuda::wmma {

using motley::virtual_gpu::Fragment;
using motley::virtual_gpu::Operand;
using motley::virtual_gpu::Site;

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void>
struct fragment;
template <typename Layout>
struct fragment<matrix_a, 16, 16, 16, __half, Layout>
    : Fragment<Operand::kA, __half> {};
template <typename Layout>
struct fragment<matrix_b, 16, 16, 16, __half, Layout>
    : Fragment<Operand::kB, __half> {};
template <>
struct fragment<accumulator, 16, 16, 16, float>
    : Fragment<Operand::kSum, float> {};

template <Operand kOperand, typename T>
void fill_fragment(Fragment<kOperand, T>& to, std::type_identity_t<T> value) {
  for (T& element : to.x) element = value;
}

template <typename Use, typename Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, __half, Layout>& to,
                      const __half* start, unsigned ldm, Site site = {}) {
  to.Load(start, ldm, std::is_same_v<Layout, row_major>, site);
}

inline void load_matrix_sync(Fragment<Operand::kSum, float>& to,
                             const float* start, unsigned ldm, layout_t layout,
                             Site site = {}) {
  to.Load(start, ldm, layout == mem_row_major, site);
}

inline void store_matrix_sync(float* start,
                              const Fragment<Operand::kSum, float>& from,
                              unsigned ldm, layout_t layout, Site site = {}) {
  from.Store(start, ldm, layout == mem_row_major, site);
}

inline void mma_sync(Fragment<Operand::kSum, float>& d,
                     const Fragment<Operand::kA, __half>& a,
                     const Fragment<Operand::kB, __half>& b,
                     const Fragment<Operand::kSum, float>& c, Site site = {}) {
  Mma(d.x, a.x, b.x, c.x, site);
}

}  // namespace nvcuda::wmma

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_MMA_H_

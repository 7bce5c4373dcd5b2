motley_library(stopwatch SOURCES stopwatch.cc DEPS motley_base)

# It calls kernels/cuda/ through headers that are free of CUDA, so it is built
# once. A program links the real kernels or the virtual ones after it.
motley_library(proof
  SOURCES bench_table.cc comparison.cc kernel_bench.cc proof.cc self_check.cc
          link_check.cc synthetic.cc trials.cc workbench.cc
  DEPS motley_stopwatch motley_worker)

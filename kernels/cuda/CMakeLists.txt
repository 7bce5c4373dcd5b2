# nvcc builds these for real cards, and the host compiler for the virtual GPU.
set(sources
  attention.cu
  card_sampler.cc
  cards.cc
  compatibility.cc
  cuda_backend.cc
  delta_net.cu
  fused.cc
  gemm.cu
  matvec.cu
  pack.cu
  plain_product.cu
  rows.cu
  transfers.cc
)
list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_property(GLOBAL PROPERTY MOTLEY_CUDA_SOURCES ${sources})

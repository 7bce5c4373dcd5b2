# nvcc builds these for real cards, and the host compiler for the virtual GPU.
set(sources
  attention.cu
  attention_prepare.cu
  attention_rows.cu
  attention_tensor.cu
  attention_tiles.cu
  beat.cu
  card_ferry.cc
  card_sampler.cc
  cards.cc
  combine.cu
  compatibility.cc
  convolve.cu
  cuda_backend.cc
  delta_rule.cu
  fused.cc
  gemm.cc
  gemm_blas.cu
  gemm_inputs.cu
  gemm_tiles.cu
  matvec.cu
  nccl_library.cc
  nccl_link.cc
  pack.cu
  plain_product.cu
  repack.cu
  route_sort.cu
  rows.cu
  sample.cu
  transfers.cc
  turns.cu
  yardstick_kernels.cu
  yardsticks.cc
)
list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_property(GLOBAL PROPERTY MOTLEY_CUDA_SOURCES ${sources})

if(MOTLEY_HAS_CUDA)
  motley_library(cuda
    DEPS motley_base motley_cuda_toolkit motley_quant motley_reference)
  # Packing runs only at load, and turns are computed once a step.
  motley_nvcc_sources(motley_cuda SOURCES ${sources} MAY_SPILL pack.cu turns.cu)
  set_source_files_properties(cards.cc PROPERTIES
    COMPILE_DEFINITIONS MOTLEY_CUDA_TARGETS=${MOTLEY_BUILT_TARGETS})
  if(MOTLEY_TOOLKIT_NCCL)
    set_source_files_properties(nccl_library.cc PROPERTIES
      COMPILE_DEFINITIONS MOTLEY_TOOLKIT_NCCL="${MOTLEY_TOOLKIT_NCCL}"
      COMPILE_OPTIONS "-idirafter${MOTLEY_TOOLKIT_NCCL_HEADERS}")
  endif()
endif()

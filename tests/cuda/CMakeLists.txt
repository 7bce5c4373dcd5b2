# These know only Backend. They are compiled once, and linked with either rig.
add_library(motley_kernel_tests OBJECT
  card_test.cc
  matvec_test.cc
  rows_test.cc
)
target_compile_options(motley_kernel_tests PRIVATE -O0)
target_link_libraries(motley_kernel_tests
  PUBLIC motley_reference motley_tiny_model motley_worker GTest::gmock)

if(TARGET motley_cuda_sanitized)
  motley_test(cuda
    SOURCES virtual_rig.cc
    DEPS motley_kernel_tests motley_cuda_sanitized)
endif()

# These know only Backend. They are compiled once, and linked with either rig.
add_library(motley_kernel_tests OBJECT
  attention_test.cc
  card_test.cc
  combine_test.cc
  delta_net_test.cc
  ferry_test.cc
  fused_test.cc
  gemm_test.cc
  matvec_test.cc
  rows_test.cc
  sampler_test.cc
)
target_compile_options(motley_kernel_tests PRIVATE -O0)
target_link_libraries(motley_kernel_tests
  PUBLIC motley_cpu motley_tiny_model motley_worker GTest::gmock)

if(TARGET motley_cuda_sanitized)
  motley_test(cuda
    SOURCES compatibility_test.cc steps_test.cc virtual_rig.cc
    DEPS motley_kernel_tests motley_cuda_sanitized)
endif()

motley_test(traffic
  SOURCES traffic_test.cc DEPS motley_proof motley_cuda_virtual)

if(MOTLEY_HAS_CUDA)
  add_executable(motley-card-tests real_rig.cc)
  target_link_libraries(motley-card-tests
    PRIVATE motley_kernel_tests motley_cuda GTest::gmock_main)
  # CTest keeps the list of cases, whose names hold the cards, until the program
  # changes. A case for a card that has gone would run nothing, and pass.
  gtest_discover_tests(motley-card-tests TEST_PREFIX real. NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 RESOURCE_LOCK cards
               FAIL_REGULAR_EXPRESSION "Running.0.tests")
endif()

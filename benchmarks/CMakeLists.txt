add_executable(kernel_benchmark kernel_benchmark.cc)
target_link_libraries(kernel_benchmark
  PRIVATE motley_cpu benchmark::benchmark_main)
set_target_properties(kernel_benchmark PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

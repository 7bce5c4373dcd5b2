function(motley_benchmark name library)
  add_executable(${name}_benchmark ${name}_benchmark.cc)
  target_link_libraries(${name}_benchmark
    PRIVATE ${library} benchmark::benchmark_main)
  set_target_properties(${name}_benchmark PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

motley_benchmark(kernel motley_cpu)
motley_benchmark(ring motley_transport)

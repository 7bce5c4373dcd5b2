motley_test(kernels
  SOURCES cpu_backend_test.cc formats_test.cc half_test.cc sampler_test.cc
          thread_pool_test.cc
  DEPS motley_cpu)

# Sanitizers change what is inlined, and their builds are not shipped.
if(TARGET motley_cpu_avx2 AND NOT MOTLEY_SANITIZE)
  add_test(NAME Avx2CodeStaysInItsNamespace
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/isolation_test.sh" "${CMAKE_NM}" avx2
            $<TARGET_OBJECTS:motley_cpu_avx2>
    COMMAND_EXPAND_LISTS)
endif()

motley_test(kernels
  SOURCES cpu_backend_test.cc formats_test.cc half_test.cc kernel_set_test.cc
          quantize_test.cc sampler_test.cc thread_pool_test.cc
  DEPS motley_cpu)

# Sanitizers change what is inlined, and their builds are not shipped.
if(TARGET motley_cpu_avx2 AND NOT MOTLEY_SANITIZE)
  foreach(isa avx2 avxvnni avx512)
    add_test(NAME CodeStaysInItsNamespace/${isa}
      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/isolation_test.sh" "${CMAKE_NM}"
              ${isa} $<TARGET_OBJECTS:motley_cpu_${isa}>
      COMMAND_EXPAND_LISTS)
  endforeach()
endif()

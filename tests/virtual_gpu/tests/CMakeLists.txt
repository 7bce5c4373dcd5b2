motley_test(virtual_gpu
  SOURCES instructions_test.cc memory_test.cc rig_test.cc streams_test.cc
          nccl_test.cc threads_test.cc
  DEPS virtual_nccl motley_virtual_gpu)
add_dependencies(virtual_gpu_test virtual-rig)
target_compile_definitions(virtual_gpu_test
  PRIVATE MOTLEY_VIRTUAL_RIG="$<TARGET_FILE:virtual-rig>")

if(NOT MOTLEY_SANITIZE)
  motley_test(virtual_gpu_sanitized
    SOURCES sanitized_test.cc DEPS motley_virtual_gpu_sanitized)
endif()

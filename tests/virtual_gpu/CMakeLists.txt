set(CMAKE_UNITY_BUILD OFF)  # As in kernels/.

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

# The stand-in for CUDA. It finds out at run time whether there is a sanitizer.
motley_library(virtual_gpu
  SOURCES ailments.cc blas.cc cards.cc copies.cc fault.cc instructions.cc launch.cc
          memory.cc rig.cc streams.cc threads.cc
  DEPS Boost::context Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(motley_virtual_gpu SYSTEM PUBLIC include)
# Kernels read memory as whatever type suits them, and say `#pragma unroll`.
target_compile_options(motley_virtual_gpu
  PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
set_source_files_properties(blas.cc fault.cc instructions.cc
  PROPERTIES COMPILE_OPTIONS -O3)

# The stand-in for NCCL. A program that loads it must export the virtual GPU.
add_library(virtual_nccl SHARED nccl.cc wires.cc)
target_include_directories(virtual_nccl PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(virtual_nccl SYSTEM PRIVATE include)

# The stand-in for NVML.
add_library(virtual_nvml SHARED cards.cc nvml.cc)
target_include_directories(virtual_nvml PRIVATE "${PROJECT_SOURCE_DIR}")

# kernels/cuda by the host's compiler. The language holds in this folder only.
get_property(cuda_sources GLOBAL PROPERTY MOTLEY_CUDA_SOURCES)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
set_source_files_properties("${PROJECT_SOURCE_DIR}/kernels/cuda/cards.cc"
  PROPERTIES COMPILE_DEFINITIONS MOTLEY_CUDA_TARGETS=52,60,61,70,75,86,90)
set(cuda_deps motley_base motley_quant motley_reference)
motley_library(cuda_virtual
  SOURCES ${cuda_sources} DEPS ${cuda_deps} motley_virtual_gpu)

# Both again. They, and whatever links them, are built with ASan and UBSan.
if(MOTLEY_SANITIZE)
  add_library(motley_virtual_gpu_sanitized ALIAS motley_virtual_gpu)
  add_library(motley_cuda_sanitized ALIAS motley_cuda_virtual)
else()
  add_library(motley_virtual_gpu_sanitized INTERFACE)
  target_link_libraries(motley_virtual_gpu_sanitized
    INTERFACE motley_virtual_gpu -fsanitize=address,undefined)
  target_compile_options(motley_virtual_gpu_sanitized INTERFACE
    -fsanitize=address,undefined -fno-sanitize-recover=all
    -fno-omit-frame-pointer -g1)
  motley_library(cuda_sanitized
    SOURCES ${cuda_sources} DEPS ${cuda_deps} motley_virtual_gpu_sanitized)
  target_compile_options(motley_cuda_sanitized PRIVATE -O1)
  set_property(TARGET motley_cuda_sanitized PROPERTY EXPORT_COMPILE_COMMANDS OFF)
endif()

add_executable(motley-worker-virtual "${PROJECT_SOURCE_DIR}/worker/cuda_main.cc")
target_link_libraries(motley-worker-virtual
  PRIVATE motley_card_peers motley_card_probe motley_proof motley_cuda_virtual
          motley_worker_process)
set_property(TARGET motley-worker-virtual PROPERTY ENABLE_EXPORTS ON)
add_dependencies(motley-worker-virtual virtual_nccl)

# clang-tidy would check a source again for each target that compiles it.
if(MOTLEY_HAS_CUDA)
  set_property(TARGET motley_cuda motley-worker-cuda
               PROPERTY EXPORT_COMPILE_COMMANDS OFF)
endif()

add_executable(virtual-rig launcher_main.cc cards.cc)
target_include_directories(virtual-rig PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(virtual-rig PRIVATE
  MOTLEY_VIRTUAL_NCCL="$<TARGET_FILE:virtual_nccl>"
  MOTLEY_VIRTUAL_NVML="$<TARGET_FILE:virtual_nvml>"
  MOTLEY_VIRTUAL_WORKER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/motley-worker-virtual")
add_dependencies(virtual-rig virtual_nvml)

add_subdirectory(tests)

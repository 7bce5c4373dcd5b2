# The inner loops are compiled once for each instruction set, each time into a
# namespace of that name. They are always optimised: a helper from a shared
# header that was not inlined could be the copy that the linker keeps for all.
function(motley_inner_loops isa)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;OPTIONS")
  add_library(motley_cpu_${isa} OBJECT
    inner/int8_matmul.cc inner/kernels.cc ${arg_SOURCES})
  string(TOUPPER ${isa} upper)
  target_include_directories(motley_cpu_${isa} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(motley_cpu_${isa}
    PRIVATE MOTLEY_ISA=${isa} MOTLEY_ISA_${upper})
  target_compile_options(motley_cpu_${isa}
    PRIVATE -fno-math-errno -Wno-psabi ${arg_OPTIONS})
  if(NOT MOTLEY_SANITIZE)  # Those builds have -O1.
    target_compile_options(motley_cpu_${isa} PRIVATE -O2)
  endif()
  target_sources(motley_cpu PRIVATE $<TARGET_OBJECTS:motley_cpu_${isa}>)
  target_compile_definitions(motley_cpu PRIVATE MOTLEY_HAS_${upper})
endfunction()

motley_library(cpu
  SOURCES attention.cc cpu_backend.cc kernel_set.cc matmul.cc pack.cc
          thread_pool.cc
  DEPS motley_reference)
# Repacking relies on the compiler to vectorise each format's Unpack().
set_source_files_properties(pack.cc PROPERTIES COMPILE_OPTIONS -O3)

set(float_loops
  inner/cache.cc inner/delta_rule.cc inner/float_matmul.cc inner/rows.cc)
motley_inner_loops(portable SOURCES ${float_loops} inner/round.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  motley_inner_loops(avx2 SOURCES ${float_loops} inner/round.cc
    OPTIONS -mavx2 -mfma -mf16c -mtune=haswell)
  motley_inner_loops(avxvnni
    OPTIONS -mavx2 -mavxvnni -mfma -mf16c -mtune=alderlake)
  motley_inner_loops(avx512 SOURCES ${float_loops}
    OPTIONS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
            -mavx512vnni -mfma -mf16c -mtune=icelake-server)
  # GCC 12 finds fault with the undefined vectors in its own intrinsics.
  target_compile_options(motley_cpu_avx512 PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()

# The inner loops are compiled once for each instruction set, each time into a
# namespace of that name. They are always optimised: a helper from a shared
# header that was not inlined could be the copy that the linker keeps for all.
function(motley_inner_loops isa)
  add_library(motley_cpu_${isa} OBJECT
    inner/cache.cc inner/delta_rule.cc inner/float_matmul.cc
    inner/int8_matmul.cc inner/kernels.cc inner/rows.cc)
  string(TOUPPER ${isa} upper)
  target_include_directories(motley_cpu_${isa} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(motley_cpu_${isa}
    PRIVATE MOTLEY_ISA=${isa} MOTLEY_ISA_${upper})
  target_compile_options(motley_cpu_${isa}
    PRIVATE -O2 -fno-math-errno -Wno-psabi ${ARGN})
  target_sources(motley_cpu PRIVATE $<TARGET_OBJECTS:motley_cpu_${isa}>)
  target_compile_definitions(motley_cpu PRIVATE MOTLEY_HAS_${upper})
endfunction()

motley_library(cpu
  SOURCES attention.cc cpu_backend.cc kernel_set.cc matmul.cc pack.cc
          thread_pool.cc
  DEPS motley_reference)
# Repacking relies on the compiler to vectorise each format's Unpack().
set_source_files_properties(pack.cc PROPERTIES COMPILE_OPTIONS -O3)

motley_inner_loops(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  motley_inner_loops(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
endif()

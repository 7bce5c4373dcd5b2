# The CUDA toolkit, if MOTLEY_CUDA_TARGETS asks for one. Sets MOTLEY_HAS_CUDA and
# defines motley_cuda_toolkit and motley_nvcc_sources().
#
# nvcc runs in custom commands, since CMake's CUDA language fits badly here. It
# drops the whole cache when the compiler changes, as it does when an older card
# is added; it hands nvcc the host's flags; and the .cu files are already C++
# sources of the virtual GPU.

set(MOTLEY_CUDA_TARGETS none CACHE STRING
    "Compute capabilities to build for, such as 60,61; or all, or none")
set(MOTLEY_NVCC nvcc CACHE STRING "The CUDA compiler")
set(MOTLEY_NVCC_HOST "" CACHE STRING
    "The C++ compiler that nvcc calls, if it refuses the project's")

set(MOTLEY_HAS_CUDA OFF)
if(NOT MOTLEY_CUDA_TARGETS OR MOTLEY_CUDA_TARGETS STREQUAL "none")
  # The coordinator would start one that an earlier build left behind.
  file(REMOVE "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/motley-worker-cuda")
  return()
endif()
set(MOTLEY_HAS_CUDA ON)

function(motley_cuda_error)
  message(FATAL_ERROR ${ARGV} " Set MOTLEY_NVCC to the nvcc of CUDA 12.9, or "
                      "MOTLEY_CUDA_TARGETS to none for CPU workers only.")
endfunction()

# Sets `out` to what nvcc prints when given the other arguments.
function(motley_ask_nvcc out)
  execute_process(COMMAND "${MOTLEY_NVCC_PATH}" ${ARGN} RESULT_VARIABLE status
                  OUTPUT_VARIABLE answer ERROR_VARIABLE answer)
  if(NOT status EQUAL 0)
    motley_cuda_error("${MOTLEY_NVCC_PATH} failed (${status}): ${answer}")
  endif()
  set(${out} "${answer}" PARENT_SCOPE)
endfunction()

# Sets `out` to the targets to build, in rising order.
function(motley_choose_cuda_targets out)
  if(MOTLEY_CUDA_TARGETS STREQUAL "all")
    set(wanted 52 60 61 70 75 86 90)
  elseif(MOTLEY_CUDA_TARGETS MATCHES "^[0-9]+([,;][0-9]+)*$")
    string(REPLACE "," ";" wanted "${MOTLEY_CUDA_TARGETS}")
  else()
    message(FATAL_ERROR "MOTLEY_CUDA_TARGETS is '${MOTLEY_CUDA_TARGETS}'. Give "
                        "compute capabilities such as 60,61; or all, or none.")
  endif()
  list(REMOVE_DUPLICATES wanted)
  list(SORT wanted COMPARE NATURAL)

  motley_ask_nvcc(offered --list-gpu-code)
  string(REGEX MATCHALL "[0-9]+" offered "${offered}")
  set(dropped ${wanted})
  list(REMOVE_ITEM dropped ${offered})
  if(dropped)
    list(REMOVE_ITEM wanted ${dropped})
    list(JOIN dropped ", sm_" names)
    set(cause "${MOTLEY_NVCC_PATH} cannot build sm_${names}.")
    if(NOT wanted)
      motley_cuda_error("${cause}")
    endif()
    message(WARNING "${cause} Such cards will be left out. CUDA 12.9 builds "
                    "sm_52 to sm_121: set MOTLEY_NVCC to its nvcc.")
  endif()
  set(${out} ${wanted} PARENT_SCOPE)
endfunction()

# Defines motley_cuda_toolkit: the headers, the static runtime and cuBLAS.
function(motley_import_cuda_toolkit)
  # nvcc knows where its own files are. In a conda environment that is below
  # targets/, and not in lib/, which on a run path would bring conda's libstdc++.
  motley_ask_nvcc(steps ${MOTLEY_NVCC_FLAGS} --dryrun -c any.cu)
  string(REGEX MATCHALL " (INCLUDES|LIBRARIES)=[^\n]*" settings "${steps}")
  string(REGEX REPLACE ";? (INCLUDES|LIBRARIES)=" " " settings "${settings}")
  separate_arguments(folders UNIX_COMMAND "${settings}")
  list(TRANSFORM folders REPLACE "^-[IL]" "")
  list(FILTER folders EXCLUDE REGEX "/stubs$")

  find_path(headers cublas_v2.h HINTS ${folders} NO_CACHE)
  find_library(runtime cudart_static HINTS ${folders} NO_DEFAULT_PATH NO_CACHE)
  find_library(blas cublas HINTS ${folders} NO_DEFAULT_PATH NO_CACHE)
  if(NOT headers OR NOT runtime OR NOT blas)
    motley_cuda_error("The toolkit of ${MOTLEY_NVCC_PATH} lacks the "
                      "development files of cuBLAS or the static runtime.")
  endif()

  add_library(motley_cuda_toolkit INTERFACE IMPORTED)
  target_include_directories(motley_cuda_toolkit INTERFACE "${headers}")
  if(EXISTS "${headers}/cccl") # From CUDA 13 on.
    target_include_directories(motley_cuda_toolkit INTERFACE "${headers}/cccl")
  endif()
  target_link_libraries(motley_cuda_toolkit
    INTERFACE "${blas}" "${runtime}" Threads::Threads ${CMAKE_DL_LIBS} rt)
endfunction()

# motley_nvcc_sources(TARGET SOURCES file... [MAY_SPILL name...])
# Adds the files to the target, those that end in .cu through nvcc. A kernel that
# spills registers or keeps an array in local memory gets a warning, unless its
# file is named in MAY_SPILL.
function(motley_nvcc_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;MAY_SPILL")
  if(CCACHE)
    # Otherwise ccache goes by nvcc's preprocessor, which shows the code of one
    # target and hides the host's and the others'.
    set(launcher "${CMAKE_COMMAND}" -E env CCACHE_DEPEND=1 "${CCACHE}")
  endif()
  foreach(source IN LISTS arg_SOURCES)
    if(NOT source MATCHES "\\.cu$")
      target_sources(${target} PRIVATE "${source}")
      continue()
    endif()
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source FILENAME name)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
    set(flags ${MOTLEY_NVCC_FLAGS})
    if(NOT name IN_LIST arg_MAY_SPILL)
      list(APPEND flags -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
    endif()
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${launcher} "${MOTLEY_NVCC_PATH}" ${flags}
              -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}" "${MOTLEY_NVCC_PATH}"
      DEPFILE "${object}.d"
      COMMENT "Building CUDA object ${name}.o for ${MOTLEY_BUILT_TARGETS}"
      VERBATIM)
    target_sources(${target} PRIVATE "${object}")
  endforeach()
endfunction()

find_program(MOTLEY_NVCC_PATH "${MOTLEY_NVCC}" PATHS /usr/local/cuda/bin NO_CACHE)
if(NOT MOTLEY_NVCC_PATH)
  motley_cuda_error("${MOTLEY_NVCC} was not found.")
endif()
# nvcc looks for its toolkit beside the name that it was called by.
file(REAL_PATH "${MOTLEY_NVCC_PATH}" MOTLEY_NVCC_PATH)
set_property(DIRECTORY APPEND PROPERTY
             CMAKE_CONFIGURE_DEPENDS "${MOTLEY_NVCC_PATH}")

if(NOT MOTLEY_NVCC_HOST)
  set(MOTLEY_NVCC_HOST "${CMAKE_CXX_COMPILER}")
endif()
# As on the host, only an explicit fmaf() is fused: a row's result must not
# depend on which instance of a kernel its batch selects.
set(MOTLEY_NVCC_FLAGS -ccbin "${MOTLEY_NVCC_HOST}" -std=c++20 -O2 -DNDEBUG
    "-I${PROJECT_SOURCE_DIR}" "-I${CMAKE_CURRENT_LIST_DIR}/nvcc"
    --expt-relaxed-constexpr --fmad=false -Wno-deprecated-gpu-targets
    -Xcompiler=-Wall,-Wextra,-ffp-contract=off
    -Xcompiler=-Wno-missing-field-initializers)
if(MOTLEY_WERROR)
  list(APPEND MOTLEY_NVCC_FLAGS --Werror=all-warnings)
endif()

motley_choose_cuda_targets(targets)
list(JOIN targets "," MOTLEY_BUILT_TARGETS)
message(STATUS "CUDA: ${MOTLEY_NVCC_PATH} builds ${MOTLEY_BUILT_TARGETS}")
foreach(sm IN LISTS targets)
  list(APPEND MOTLEY_NVCC_FLAGS -gencode=arch=compute_${sm},code=sm_${sm})
endforeach()
# The driver compiles PTX for newer cards. Below 70 it would hold the loops of
# another generation than the one that such a card asks for.
list(GET targets -1 highest)
if(highest GREATER_EQUAL 70)
  list(APPEND MOTLEY_NVCC_FLAGS
       -gencode=arch=compute_${highest},code=compute_${highest})
endif()

motley_import_cuda_toolkit()

# A conda toolkit has NCCL outside targets/. It is loaded at run time.
cmake_path(GET MOTLEY_NVCC_PATH PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
if(EXISTS "${toolkit}/lib/libnccl.so.2")
  set(MOTLEY_TOOLKIT_NCCL "${toolkit}/lib/libnccl.so.2")
  set(MOTLEY_TOOLKIT_NCCL_HEADERS "${toolkit}/include")
endif()

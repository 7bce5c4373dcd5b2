cmake_minimum_required(VERSION 3.22)
project(motley VERSION 0.1.0 LANGUAGES CXX)

option(MOTLEY_TESTS "Build the tests and benchmarks" OFF)
option(MOTLEY_WERROR "Treat compiler warnings as errors" OFF)
set(MOTLEY_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

# Includes point only up this list.
add_subdirectory(proto)
add_subdirectory(base)
add_subdirectory(topology)
add_subdirectory(kernels)
add_subdirectory(model)
add_subdirectory(transport)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(cli)

include(cmake/package.cmake)

if(MOTLEY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

# Kernels have few headers and much code, and must inline alike in every build.
set(CMAKE_UNITY_BUILD OFF)

add_subdirectory(quant)
add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)

# What find_package(kernels) reads.
include(${CMAKE_CURRENT_LIST_DIR}/kernels-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/compiled.cmake)

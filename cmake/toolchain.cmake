# The compilers and warnings of the project's own programs. None of this reaches a consumer of kernels::kernels.
option(KERNELS_WARNINGS_AS_ERRORS "Treat warnings in tests, benchmarks and examples as errors" OFF)
option(KERNELS_USE_CUDA "Build the GPU code of tests, benchmarks and examples if nvcc is found" ON)

include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)

set(KERNELS_HAVE_CUDA OFF)
if(KERNELS_USE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(KERNELS_HAVE_CUDA ON)
  endif()
endif()

if(KERNELS_HAVE_CUDA)
  kernels_enable_cuda()
  find_package(CUDAToolkit REQUIRED)
  message(STATUS "kernels: building GPU code for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "kernels: building without nvcc; only the CPU reference will run")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_library(kernels_warnings INTERFACE)
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(kernels_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wno-sign-conversion>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
  if(KERNELS_WARNINGS_AS_ERRORS)
    target_compile_options(kernels_warnings INTERFACE
      "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
  endif()
endif()
set_property(TARGET kernels::compiled PROPERTY KERNELS_PRIVATE_LIBRARIES kernels_warnings)

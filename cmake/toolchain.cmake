# The compilers and warnings of the project's own programs. None of this reaches a consumer of kernels::kernels.
option(KERNELS_WARNINGS_AS_ERRORS "Treat warnings in tests, benchmarks and examples as errors" OFF)
option(KERNELS_SANITIZE "Build the host code of tests, benchmarks and examples with ASan and UBSan" OFF)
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
  kernels_default_architectures(kernels_architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${kernels_architectures} CACHE STRING "CUDA architectures")
  # CMake 3.25 refuses `90a` while it examines the compiler, and accepts it afterwards.
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  set(CMAKE_CUDA_ARCHITECTURES ${kernels_architectures})
  find_package(CUDAToolkit REQUIRED)
  message(STATUS "kernels: building GPU code for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "kernels: building without nvcc; only the CPU reference will run")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_library(kernels_warnings INTERFACE)
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  set(kernels_cxx_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion)
  set(kernels_cuda_warnings -Xcompiler=-Wall,-Wextra)
  if(KERNELS_WARNINGS_AS_ERRORS)
    list(APPEND kernels_cxx_warnings -Werror)
    list(APPEND kernels_cuda_warnings --Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_compile_options(kernels_warnings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${kernels_cxx_warnings}>"
                                                    "$<$<COMPILE_LANGUAGE:CUDA>:${kernels_cuda_warnings}>")
  set_property(TARGET kernels::compiled PROPERTY KERNELS_WARNINGS ${kernels_cuda_warnings})
endif()
if(KERNELS_SANITIZE)
  set(kernels_sanitizers -Og -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
      -fno-sanitize=vptr,null,object-size -D_GLIBCXX_ASSERTIONS)  # slow to compile, and they add little to ASan
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # checks as calls compile sooner than inline ones
    list(APPEND kernels_sanitizers --param=asan-instrumentation-with-call-threshold=0)
  endif()
  target_compile_options(kernels_warnings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${kernels_sanitizers}>")
  target_link_options(kernels_warnings INTERFACE -fsanitize=address,undefined)
endif()

# The compilers and warnings of the project's own programs. None of this reaches a consumer of kernels::kernels.
option(KERNELS_WARNINGS_AS_ERRORS "Treat warnings in tests, benchmarks and examples as errors" OFF)
option(KERNELS_USE_CUDA "Build the GPU code of tests, benchmarks and examples if nvcc is found" ON)

# The architectures of this machine's GPUs; Hopper's if it has none. CMake's `native` fails without a GPU, and
# leaves out the `a` that wgmma needs.
function(kernels_detect_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE report RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${report}")
  if(failed OR NOT found)
    set(found 9.0)
  endif()
  list(REMOVE_DUPLICATES found)
  list(TRANSFORM found REPLACE "\\." "")
  list(TRANSFORM found REPLACE "^90$" "90a")
  list(TRANSFORM found APPEND "-real")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

set(KERNELS_HAVE_CUDA OFF)
if(KERNELS_USE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(KERNELS_HAVE_CUDA ON)
  endif()
endif()

if(KERNELS_HAVE_CUDA)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(kernels_architectures ${CMAKE_CUDA_ARCHITECTURES})
  elseif(DEFINED ENV{CUDAARCHS})
    set(kernels_architectures $ENV{CUDAARCHS})
  else()
    kernels_detect_architectures(kernels_architectures)
  endif()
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
  target_compile_options(kernels_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;-Wno-sign-conversion>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
  if(KERNELS_WARNINGS_AS_ERRORS)
    target_compile_options(kernels_warnings INTERFACE
      "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
  endif()
endif()

# The outside projects. A script builds each in a folder of its own, and checks its calls on the host. Its calls on the
# GPU are further tests, which are skipped if there is none.
set(KERNELS_OLDER_NVCC "" CACHE FILEPATH "An nvcc 12, from 12.4 on, for KERNELS_TEST_MATRIX")

# PROGRAM is the source with the GPU code, if any. BUILD_ONLY is for code that few GPUs can run.
function(kernels_add_consumer name script)
  cmake_parse_arguments(PARSE_ARGV 2 arg BUILD_ONLY PROGRAM "")
  set(work ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(definitions ${arg_UNPARSED_ARGUMENTS})
  if(KERNELS_HAVE_CUDA AND arg_PROGRAM)
    list(PREPEND definitions PROGRAM=${arg_PROGRAM})
  endif()
  kernels_add_script_test(${name} consumer/${script}.cmake ${definitions})
  set_tests_properties(${name} PROPERTIES FIXTURES_SETUP ${name})
  set(tests ${name})

  if(arg_PROGRAM AND NOT arg_BUILD_ONLY)
    foreach(mode capture threads)
      if(mode STREQUAL "capture" OR arg_PROGRAM STREQUAL "whole.cu")
        add_test(NAME ${name}_gpu_${mode} COMMAND ${work}/app ${mode})
        set_tests_properties(${name}_gpu_${mode} PROPERTIES FIXTURES_REQUIRED ${name} SKIP_RETURN_CODE 77)
        list(APPEND tests ${name}_gpu_${mode})
      endif()
    endforeach()
  endif()
  if(name MATCHES "older_nvcc" AND NOT KERNELS_OLDER_NVCC)
    set_tests_properties(${tests} PROPERTIES DISABLED ON)
  endif()
endfunction()

kernels_add_consumer(consumer_without_toolkit by_cmake METHOD=add_subdirectory)
kernels_add_consumer(consumer_cpack by_cmake METHOD=cpack)
if(NOT KERNELS_HAVE_CUDA)
  return()
endif()
kernels_add_consumer(consumer_fetch_content by_cmake PROGRAM small.cu METHOD=fetch_content)
kernels_add_consumer(consumer_compiled_find_package by_cmake PROGRAM plain.cpp METHOD=find_package HOLDS=dyt NESTED=ON
                     ARCHITECTURE=90-real)
if(NOT KERNELS_TEST_MATRIX)
  return()
endif()

kernels_add_consumer(matrix_add_subdirectory by_cmake PROGRAM whole.cu METHOD=add_subdirectory)
foreach(method find_package cpack)
  kernels_add_consumer(matrix_${method} by_cmake PROGRAM small.cu METHOD=${method})
endforeach()
kernels_add_consumer(matrix_bare_nvcc by_nvcc PROGRAM small.cu FIRST=90a)
kernels_add_consumer(matrix_compiled_add_subdirectory by_cmake PROGRAM plain.cpp METHOD=add_subdirectory HOLDS=dyt)

set(half_macros "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ \
-D__CUDA_NO_BFLOAT16_CONVERSIONS__ --expt-relaxed-constexpr")
set(whole by_nvcc PROGRAM whole.cu)
kernels_add_consumer(matrix_two_objects ${whole} FIRST=90 SECOND=90a)
kernels_add_consumer(matrix_two_libraries ${whole} FIRST=90a SECOND=80 SHARED=ON)
kernels_add_consumer(matrix_rdc ${whole} FIRST=90a SECOND=90a FLAGS=-rdc=true)
kernels_add_consumer(matrix_fast_math ${whole} FIRST=90a FLAGS=--use_fast_math)
kernels_add_consumer(matrix_pytorch_flags ${whole} FIRST=90a "FLAGS=${half_macros}")
kernels_add_consumer(matrix_sm75 ${whole} FIRST=75)
kernels_add_consumer(matrix_older_nvcc ${whole} FIRST=90a CUDA=${KERNELS_OLDER_NVCC})

set(plain by_cmake PROGRAM plain.cpp METHOD=find_package)
kernels_add_consumer(matrix_compiled_convolution ${plain} HOLDS=convolution ARCHITECTURE=90)
foreach(architecture 75 80 90-virtual 100 120)
  kernels_add_consumer(matrix_every_call_sm${architecture} ${plain} BUILD_ONLY HOLDS=everything
                       ARCHITECTURE=${architecture})
endforeach()
kernels_add_consumer(matrix_every_call_older_nvcc ${plain} BUILD_ONLY HOLDS=everything ARCHITECTURE=90a
                     CUDA=${KERNELS_OLDER_NVCC} "FLAGS=${half_macros}")

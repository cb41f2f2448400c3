# The outside projects. Each is built and run by a script, in a folder of its own.
option(KERNELS_TEST_MATRIX "Also test every architecture, flag and compiler, which is slow" OFF)
set(KERNELS_OLDER_NVCC "" CACHE FILEPATH "An nvcc 12.8 for KERNELS_TEST_MATRIX")

function(kernels_add_consumer name script)
  list(TRANSFORM ARGN PREPEND -D)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name}
                   -DCXX=${CMAKE_CXX_COMPILER} -DCUDA=$<$<BOOL:${KERNELS_HAVE_CUDA}>:${CMAKE_CUDA_COMPILER}> ${ARGN}
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script}.cmake)
endfunction()

foreach(method add_subdirectory find_package cpack fetch_content)
  kernels_add_consumer(consumer_${method} by_cmake METHOD=${method})
endforeach()
kernels_add_consumer(consumer_without_toolkit by_cmake METHOD=add_subdirectory CUDA=)
if(NOT KERNELS_HAVE_CUDA)
  return()
endif()

kernels_add_consumer(consumer_bare_nvcc by_nvcc FIRST=90a)
if(NOT KERNELS_TEST_MATRIX)
  return()
endif()

set(half_macros "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ \
-D__CUDA_NO_BFLOAT16_CONVERSIONS__ --expt-relaxed-constexpr")
kernels_add_consumer(matrix_two_objects by_nvcc FIRST=90 SECOND=90a)
kernels_add_consumer(matrix_two_libraries by_nvcc FIRST=90a SECOND=80 SHARED=ON)
kernels_add_consumer(matrix_rdc by_nvcc FIRST=90a SECOND=90a FLAGS=-rdc=true)
kernels_add_consumer(matrix_fast_math by_nvcc FIRST=90a FLAGS=--use_fast_math)
kernels_add_consumer(matrix_pytorch_flags by_nvcc FIRST=90a "FLAGS=${half_macros}")
kernels_add_consumer(matrix_sm75 by_nvcc FIRST=75)
kernels_add_consumer(matrix_older_nvcc by_nvcc FIRST=90a CUDA=${KERNELS_OLDER_NVCC})

foreach(architecture 75 80 90 120)
  kernels_add_consumer(matrix_every_call_sm${architecture} every_call ARCHITECTURE=${architecture})
endforeach()
kernels_add_consumer(matrix_every_call_older_nvcc every_call ARCHITECTURE=90a CUDA=${KERNELS_OLDER_NVCC}
                     "FLAGS=${half_macros}")
if(NOT KERNELS_OLDER_NVCC)
  set_tests_properties(matrix_older_nvcc matrix_every_call_older_nvcc PROPERTIES DISABLED ON)
endif()

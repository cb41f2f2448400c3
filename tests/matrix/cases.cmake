# Kernels that are compiled again: for older architectures, with a user's epilogue, and with fast math. That takes
# minutes, so by default only nvcc's front end reads the convolution, once.
add_test(NAME sm75_front_end
         COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 --Werror=all-warnings -arch=compute_75 -ptx -fdevice-syntax-only
                 -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR} -DKERNELS_TEST_ARCHITECTURE=75
                 ${CMAKE_CURRENT_LIST_DIR}/older_architecture.cu)
if(NOT KERNELS_TEST_MATRIX)
  return()
endif()

# One program has the same calls for three architectures. The older two are PTX, so that any newer GPU runs them.
add_executable(matrix_kernels support/harness.cpp matrix/one_program.cpp matrix/own_epilogue.cu
                              matrix/dyt_fast_math.cu)
set_source_files_properties(matrix/dyt_fast_math.cu PROPERTIES COMPILE_OPTIONS --use_fast_math)
target_link_libraries(matrix_kernels PRIVATE kernels_support Catch2::Catch2WithMain)
foreach(architecture 75 80)
  add_library(kernels_sm${architecture} OBJECT matrix/older_architecture.cu)
  set_target_properties(kernels_sm${architecture} PROPERTIES CUDA_ARCHITECTURES ${architecture}-virtual)
  target_compile_definitions(kernels_sm${architecture} PRIVATE KERNELS_TEST_ARCHITECTURE=${architecture})
  target_link_libraries(kernels_sm${architecture} PRIVATE kernels_support)
  target_link_libraries(matrix_kernels PRIVATE kernels_sm${architecture})
endforeach()
add_test(NAME matrix_kernels COMMAND matrix_kernels)
set_tests_properties(matrix_kernels PROPERTIES SKIP_RETURN_CODE 4)  # Catch2's, if every case is skipped

kernels_add_script_test(matrix_cache_hints matrix/cache_hints.cmake ARCHITECTURES=80,90a,100,120)
if(KERNELS_OLDER_NVCC)
  kernels_add_script_test(matrix_cache_hints_older_nvcc matrix/cache_hints.cmake ARCHITECTURES=80,90a
                          CUDA=${KERNELS_OLDER_NVCC})
endif()

find_package(Python3 REQUIRED)
add_test(NAME matrix_wgmma_registers COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/wgmma_registers.py
                                             ${PROJECT_BINARY_DIR}/libkernels_compiled.a)

# Jetson's host. Nothing here can run the result.
find_program(KERNELS_AARCH64_CXX aarch64-linux-gnu-g++ DOC "A cross compiler for KERNELS_TEST_MATRIX")
add_test(NAME matrix_aarch64
         COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -ccbin=${KERNELS_AARCH64_CXX} -target-dir=x86_64-linux -arch=sm_87
                 -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/examples/support -DCONSUMER_FIRST
                 -c ${PROJECT_SOURCE_DIR}/tests/consumer/whole.cu -o whole_aarch64.o)
if(NOT KERNELS_AARCH64_CXX)
  set_tests_properties(matrix_aarch64 PROPERTIES DISABLED ON)
endif()

# Compiles every GPU call, in every type that the tests use, for ARCHITECTURE.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

gencode(target ${ARCHITECTURE})
file(GLOB calls ${SOURCE}/tests/support/calls/*.cu)
run(${nvcc} ${target} -I${SOURCE}/tests -DKERNELS_HAVE_CUDA=1 -c ${calls})

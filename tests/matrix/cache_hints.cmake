# ptxas before 13.4 can drop a `createpolicy` and keep the `cp.async` that reads it, which is an illegal instruction.
# That copy then names a descriptor that nothing has written, in a register that need not even start a pair.
#
# Checks BINARY, if it is given. Otherwise it compiles the norms, which have that pair, for each of ARCHITECTURES.
cmake_minimum_required(VERSION 3.25)
find_program(cuobjdump cuobjdump REQUIRED)
file(MAKE_DIRECTORY ${WORK})

if(NOT BINARY)
  set(BINARY ${WORK}/norms.o)
  file(WRITE ${WORK}/norms.cu "#include <kernels/sparse_norm.cuh>\n#include <kernels/compiled.cuh>
KERNELS_COMPILE_FAMILY(SPARSE_NORM, true, float16, bfloat16, float, double)\n")
  string(REGEX REPLACE "([0-9a]+),?" "-gencode=arch=compute_\\1,code=sm_\\1;" targets ${ARCHITECTURES})
  execute_process(COMMAND ${CUDA} -std=c++20 ${targets} -I${SOURCE}/include -c ${WORK}/norms.cu -o ${BINARY}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

execute_process(COMMAND ${cuobjdump} -sass ${BINARY} OUTPUT_FILE ${WORK}/code.txt COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS ${WORK}/code.txt lines REGEX "Function :|LDGSTS.*desc| [A-Z0-9.]+ UR[0-9]+,")
set(checked 0)
foreach(line IN LISTS lines)
  if(line MATCHES "Function : (.*)")
    set(kernel ${CMAKE_MATCH_1})
    set(written)
  elseif(line MATCHES "LDGSTS.*desc\\[UR([0-9]+)")
    math(EXPR odd "${CMAKE_MATCH_1} % 2")
    if(odd OR NOT CMAKE_MATCH_1 IN_LIST written)
      message(FATAL_ERROR "This ptxas has miscompiled ${kernel}: ${line}")
    endif()
    math(EXPR checked "${checked} + 1")
  elseif(line MATCHES " UR([0-9]+),")
    list(APPEND written ${CMAKE_MATCH_1})
  endif()
endforeach()
if(checked EQUAL 0)
  message(FATAL_ERROR "${BINARY} has no asynchronous copy with a descriptor")
endif()
message(STATUS "The descriptors of ${checked} copies are set")

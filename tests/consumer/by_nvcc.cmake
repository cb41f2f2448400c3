# Builds and runs PROGRAM with nvcc alone, for the architecture FIRST. With SECOND, it has a second copy of the GPU
# code; with SHARED, each copy is a shared library.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

set(copies)
foreach(copy FIRST SECOND)
  if(NOT ${copy})
    continue()
  endif()
  gencode(target ${${copy}})
  if(SHARED)
    set(kind -shared -Xcompiler=-fPIC)
    set(file lib${copy}.so)
    list(APPEND copies -l${copy})
  else()
    set(kind -c)
    set(file ${copy}.o)
    list(APPEND copies ${copy}.o)
  endif()
  # Unoptimised, so that inlining hides no function that two copies would share.
  run(${nvcc} ${target} -I${SOURCE}/examples/support -DCONSUMER_${copy} ${CMAKE_CURRENT_LIST_DIR}/${PROGRAM}
      ${kind} -o ${file})
  run(readelf --symbols --wide ${file} OUTPUT_FILE symbols.txt)
  file(STRINGS ${WORK}/symbols.txt shared REGEX "(WEAK|GLOBAL) +DEFAULT .*(launcher|describe_tensor)")
  if(shared)
    message(FATAL_ERROR "Code that calls the CUDA runtime must not be shared between libraries: ${shared}")
  endif()
endforeach()
list(LENGTH copies count)
run(${nvcc} ${target} -DCONSUMER_COPIES=${count} ${CMAKE_CURRENT_LIST_DIR}/main.cpp -L. ${copies} -o app
    -Xlinker=-rpath=${WORK})
run(${WORK}/app)

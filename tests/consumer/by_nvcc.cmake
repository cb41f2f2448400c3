# Builds and runs the program with nvcc alone, for the architecture FIRST. With SECOND, it has a second copy of the GPU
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
    set(output -shared -Xcompiler=-fPIC -o lib${copy}.so)
    list(APPEND copies -l${copy})
  else()
    set(output -c -o ${copy}.o)
    list(APPEND copies ${copy}.o)
  endif()
  run(${nvcc} ${target} -O1 -I${SOURCE}/examples -DCONSUMER_${copy} ${CMAKE_CURRENT_LIST_DIR}/families.cu ${output})
endforeach()
list(LENGTH copies count)
run(${nvcc} ${target} -DCONSUMER_COPIES=${count} ${CMAKE_CURRENT_LIST_DIR}/main.cpp -L. ${copies} -o app
    -Xlinker=-rpath=.)
run_app()

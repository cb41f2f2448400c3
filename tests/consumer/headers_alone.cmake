# Each public header compiles alone: a .hpp with no path to the CUDA Toolkit, and a .cuh with nvcc's front end.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

file(GLOB_RECURSE headers RELATIVE ${SOURCE}/include ${SOURCE}/include/*)
list(FILTER headers EXCLUDE REGEX "/detail/")
foreach(header IN LISTS headers)
  file(WRITE ${WORK}/alone.cpp "#include <${header}>\n")
  if(header MATCHES "hpp$")
    run(${CXX} -std=c++20 -I${SOURCE}/include -Wall -Wextra -Werror -fsyntax-only alone.cpp)
  elseif(CUDA)
    run(${nvcc} -x cu -arch=compute_90a -ptx -fdevice-syntax-only alone.cpp)
  endif()
endforeach()

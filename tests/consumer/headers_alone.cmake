# Each public .hpp compiles alone, with no path to the CUDA Toolkit. The sources of kernels::compiled show the same of
# each family's .cuh. The macros of windows.h neither break a header nor are lost to it.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

file(GLOB_RECURSE headers RELATIVE ${SOURCE}/include ${SOURCE}/include/*.hpp)
list(FILTER headers EXCLUDE REGEX "/detail/")
foreach(header IN LISTS headers)
  set(ENV{CPLUS_INCLUDE_PATH})
  if(header STREQUAL "kernels/sparse_network_file.hpp")  # the only one that needs nlohmann/json
    set(ENV{CPLUS_INCLUDE_PATH} ${JSON})
  endif()
  file(WRITE ${WORK}/alone.cpp "#include <${header}>\nstatic_assert(min(1, 2) == sizeof(small));\n")
  run(${CXX} -std=c++20 -I${SOURCE}/include -Wall -Wextra -Werror -fsyntax-only
      -include ${CMAKE_CURRENT_LIST_DIR}/windows_macros.hpp alone.cpp)
endforeach()

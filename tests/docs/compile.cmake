# Compiles the C++ snippets of the README and the docs, and parses the shell ones. The CMake ones are the consumer
# tests' own lines, and examples/pytorch/tests runs the Python ones. A block with no language is a formula.
#
# In a snippet, paragraphs that start with an include or a definition stand at file scope. The rest is a function's body,
# in a namespace named after its page, whose variables contexts.cuh declares.
cmake_minimum_required(VERSION 3.25)
include(${SOURCE}/tests/consumer/common.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/snippets.cmake)

function(take language text)
  if(language STREQUAL "cpp")
    set(body "")
    set(text "${text}\n")
    while(NOT text STREQUAL "")
      string(FIND "${text}" "\n\n" length)
      math(EXPR length "${length} + 2")
      string(SUBSTRING "${text}" 0 ${length} paragraph)
      string(SUBSTRING "${text}" ${length} -1 text)
      if(paragraph MATCHES "^(#include|struct|template|void|__global__) ")
        file(APPEND ${WORK}/snippets.cu "${paragraph}")
      else()
        string(APPEND body "${paragraph}")
      endif()
    endwhile()
    string(MD5 id "${body}")
    if(NOT body STREQUAL "")
      file(APPEND ${WORK}/snippets.cu "namespace ${name} {\nvoid snippet_${id}() {\n${body}}\n}\n")
    endif()
  elseif(language STREQUAL "sh")
    file(WRITE ${WORK}/snippet.sh "${text}")
    run(bash -n snippet.sh)
  elseif(NOT "${name}:${language}" MATCHES "^(integration:cmake|pytorch:python|.*:)$"
         OR (language STREQUAL "cmake" AND NOT text MATCHES "(add_subdirectory|find_package|FetchContent_Declare)\\("))
    message(FATAL_ERROR "No test takes this snippet of ${name}.md:\n${text}")
  endif()
endfunction()

file(WRITE ${WORK}/snippets.cu "#include <docs/contexts.cuh>\n")
file(GLOB pages ${SOURCE}/README.md ${SOURCE}/docs/*.md)
foreach(page ${pages})
  cmake_path(GET page STEM name)
  string(TOLOWER ${name} name)
  for_each_snippet(${page} take)
endforeach()
file(STRINGS ${WORK}/snippets.cu functions REGEX "^void snippet_")
list(LENGTH functions count)
if(count EQUAL 0)
  message(FATAL_ERROR "No snippet was found")
endif()
# A snippet may stop at a value that it does not use.
run(${nvcc} -I${SOURCE}/tests -diag-suppress=177,550 -Xcompiler=-Wno-unused -arch=compute_80 -code=compute_80 -c
    snippets.cu)
message(STATUS "${count} snippets compile")

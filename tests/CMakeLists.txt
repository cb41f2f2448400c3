option(KERNELS_TEST_MATRIX "Also test every architecture, flag and compiler, which is slow" OFF)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernels_tests support/harness.cpp ${sources})
target_link_libraries(kernels_tests PRIVATE kernels_support Catch2::Catch2WithMain nlohmann_json::nlohmann_json)
target_compile_definitions(kernels_tests PRIVATE KERNELS_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# No test is timed. At -Og they compile in a third of the time, and the references still run fast enough.
target_compile_options(kernels_tests PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-Og>)
# Tests share most of their templates, so compiling them in a few groups halves the time again.
set_target_properties(kernels_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  string(REGEX MATCH "^(neighbor_map|recurrent_state|sparse_conv|sparse_network)" group ${path})
  string(REPLACE neighbor_map recurrent_state group "${group}")
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP tests_${group})
endforeach()

if(KERNELS_HAVE_CUDA)
  file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *_test.cu)
  target_sources(kernels_tests PRIVATE ${device_sources} adam/rare_types.cu)
endif()

set(summary ${CMAKE_CURRENT_BINARY_DIR}/summary.txt)
set(KERNELS_TEST_FILTER "" CACHE STRING "Which of kernels_tests' cases ctest runs, in Catch2's notation")
add_test(NAME kernels_tests COMMAND kernels_tests --reporter compact ${KERNELS_TEST_FILTER})
set_tests_properties(kernels_tests PROPERTIES ENVIRONMENT KERNELS_TEST_SUMMARY=${summary})
file(WRITE ${summary} "")
file(WRITE ${PROJECT_BINARY_DIR}/CTestCustom.cmake
     "set(CTEST_CUSTOM_PRE_TEST \"cp /dev/null '${summary}'\")\nset(CTEST_CUSTOM_POST_TEST \"cat '${summary}'\")\n")

# A test that is a CMake script, with a folder of its own. Further arguments are its NAME=VALUE definitions.
function(kernels_add_script_test name script)
  set(definitions SOURCE=${PROJECT_SOURCE_DIR} WORK=${CMAKE_CURRENT_BINARY_DIR}/${name} CXX=${CMAKE_CXX_COMPILER})
  if(KERNELS_HAVE_CUDA)
    list(APPEND definitions CUDA=${CMAKE_CUDA_COMPILER})
  endif()
  list(APPEND definitions ${ARGN})
  list(TRANSFORM definitions PREPEND -D)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${definitions} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endfunction()

include(consumer/cases.cmake)
if(KERNELS_HAVE_CUDA)
  include(matrix/cases.cmake)
endif()
set(json "JSON=$<JOIN:$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>,:>")
kernels_add_script_test(consumer_headers_alone consumer/headers_alone.cmake ${json})
if(KERNELS_HAVE_CUDA)
  kernels_add_script_test(docs_snippets docs/compile.cmake ${json})
endif()

if(KERNELS_BUILD_EXAMPLES)
  include(examples/cases.cmake)
endif()

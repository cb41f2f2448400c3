file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernels_tests support/harness.cpp ${sources})
target_link_libraries(kernels_tests PRIVATE kernels_support Catch2::Catch2WithMain)

if(KERNELS_HAVE_CUDA)
  file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *_test.cu)
  target_sources(kernels_tests PRIVATE ${device_sources} adam/rare_types.cu)
  set_source_files_properties(dyt/fast_math_test.cu PROPERTIES COMPILE_OPTIONS --use_fast_math)

  # The same calls for older architectures, in the same program. PTX, so that any newer GPU runs them.
  foreach(architecture 75 80)
    add_library(kernels_sm${architecture} OBJECT sparse_conv/older_architecture.cu)
    set_target_properties(kernels_sm${architecture} PROPERTIES CUDA_ARCHITECTURES ${architecture}-virtual)
    target_compile_definitions(kernels_sm${architecture} PRIVATE KERNELS_TEST_ARCHITECTURE=${architecture})
    target_link_libraries(kernels_sm${architecture} PRIVATE kernels_support)
    target_link_libraries(kernels_tests PRIVATE kernels_sm${architecture})
  endforeach()
endif()

set(summary ${CMAKE_CURRENT_BINARY_DIR}/summary.txt)
add_test(NAME kernels_tests COMMAND kernels_tests --reporter compact)
set_tests_properties(kernels_tests PROPERTIES ENVIRONMENT KERNELS_TEST_SUMMARY=${summary})
file(WRITE ${summary} "")
file(WRITE ${PROJECT_BINARY_DIR}/CTestCustom.cmake
     "set(CTEST_CUSTOM_PRE_TEST \"cp /dev/null '${summary}'\")\nset(CTEST_CUSTOM_POST_TEST \"cat '${summary}'\")\n")

# Each public header compiles alone: a .hpp with no path to the CUDA Toolkit.
set(patterns *.hpp)
if(KERNELS_HAVE_CUDA)
  list(APPEND patterns *.cuh)
endif()
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/include/kernels/)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${patterns})
add_library(kernels_headers_alone OBJECT)
target_link_libraries(kernels_headers_alone PRIVATE kernels::kernels kernels_warnings)
foreach(header ${headers})
  string(REGEX REPLACE "hpp$" "cpp" source ${header})
  string(REGEX REPLACE "cuh$" "cu" source ${source})
  file(CONFIGURE OUTPUT alone/${source} CONTENT "#include <${header}>\n")
  target_sources(kernels_headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${source})
endforeach()

include(consumer/cases.cmake)
if(KERNELS_HAVE_CUDA)
  add_test(NAME docs_snippets
           COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/docs
                   -DCUDA=${CMAKE_CUDA_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/compile.cmake)
endif()

if(KERNELS_BUILD_EXAMPLES)
  include(examples/cases.cmake)
endif()

# Declares kernels::compiled, after kernels::kernels. It starts empty: only when the whole project has been read is it
# known whether anything links it, and for which architectures. Until then nothing looks for CUDA.
if(TARGET kernels::compiled OR CMAKE_VERSION VERSION_LESS 3.25)
  return()
endif()
cmake_policy(VERSION 3.25)

add_library(kernels::compiled INTERFACE IMPORTED GLOBAL)
block()
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_COMPILE_FEATURES INTERFACE_COMPILE_OPTIONS)
    get_target_property(value kernels::kernels ${property})
    set_property(TARGET kernels::compiled PROPERTY ${property} ${value})
  endforeach()
  get_target_property(installed kernels::kernels IMPORTED)
  set_property(TARGET kernels::compiled PROPERTY SYSTEM ${installed})
endblock()
# EVAL expands the path now; DEFER alone would expand it in the top directory.
cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [==[${CMAKE_SOURCE_DIR}]==]
                          CALL include [==[${CMAKE_CURRENT_LIST_DIR}/compiled_library.cmake]==])")

# An example is a whole program. Without nvcc it compiles as C++, and runs on the CPU reference.
#
# Each builds from the headers alone. Where the tests build kernels::compiled anyway, they take their kernels from there,
# and one that is marked HOST_ONLY, since it has no kernel of its own, then needs no nvcc.
function(kernels_add_example name)
  add_executable(${name} ${name}.cu)
  target_link_libraries(${name} PRIVATE kernels::kernels kernels_warnings)
  if(NOT KERNELS_HAVE_CUDA OR (KERNELS_BUILD_TESTS AND "HOST_ONLY" IN_LIST ARGN))
    set_source_files_properties(${name}.cu PROPERTIES LANGUAGE CXX)
  endif()
  if(KERNELS_HAVE_CUDA AND KERNELS_BUILD_TESTS)
    target_link_libraries(${name} PRIVATE kernels::compiled)
    target_compile_definitions(${name} PRIVATE EXAMPLE_LINKS_COMPILED)
    target_compile_options(${name} PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)  # compiles sooner
  endif()
endfunction()

kernels_add_example(sparse_layers HOST_ONLY)
add_custom_target(demo COMMAND sparse_layers USES_TERMINAL)

kernels_add_example(lidar_backbone HOST_ONLY)
kernels_add_example(sparse_unet)
if(KERNELS_BUILD_INFER)
  kernels_add_example(sparse_infer HOST_ONLY)
  target_link_libraries(sparse_infer PRIVATE nlohmann_json::nlohmann_json)
endif()
kernels_add_example(adam_voxel_grid)
kernels_add_example(adam_functor)
kernels_add_example(dyt_training)
kernels_add_example(conv_serving HOST_ONLY)

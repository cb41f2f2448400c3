# An example is a whole program. Without nvcc it compiles as C++, and runs on the CPU reference.
#
# Each builds from the headers alone. Where the tests build kernels::compiled anyway, they take their kernels from there.
function(kernels_add_example name)
  add_executable(${name} ${name}.cu)
  target_link_libraries(${name} PRIVATE kernels::kernels kernels_warnings)
  if(NOT KERNELS_HAVE_CUDA)
    set_source_files_properties(${name}.cu PROPERTIES LANGUAGE CXX)
  elseif(KERNELS_BUILD_TESTS)
    target_link_libraries(${name} PRIVATE kernels::compiled)
    target_compile_definitions(${name} PRIVATE EXAMPLE_LINKS_COMPILED)
  endif()
endfunction()

kernels_add_example(sparse_layers)
add_custom_target(demo COMMAND sparse_layers USES_TERMINAL)

kernels_add_example(lidar_backbone)
kernels_add_example(sparse_unet)
if(KERNELS_BUILD_INFER)
  kernels_add_example(sparse_infer)
  target_link_libraries(sparse_infer PRIVATE nlohmann_json::nlohmann_json)
endif()
kernels_add_example(adam_voxel_grid)
kernels_add_example(adam_functor)
kernels_add_example(dyt_training)
kernels_add_example(conv_serving)

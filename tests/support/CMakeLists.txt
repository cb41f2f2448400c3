# What tests and benchmarks share. Their kernels are those of kernels::compiled.
add_library(kernels_support STATIC voxels.cpp)
target_include_directories(kernels_support PUBLIC ..)
target_link_libraries(kernels_support PUBLIC kernels::kernels kernels_warnings)
target_compile_definitions(kernels_support
  PUBLIC KERNELS_HAVE_CUDA=$<BOOL:${KERNELS_HAVE_CUDA}>
  PRIVATE KERNELS_DEFAULT_DATA_DIR="${PROJECT_SOURCE_DIR}/../shared/data")

if(KERNELS_HAVE_CUDA)
  target_sources(kernels_support PRIVATE device.cpp gpu_facts.cu)
  target_link_libraries(kernels_support PUBLIC kernels::compiled CUDA::cudart_static)
  # gpu_facts.cu must be built for the architectures that kernels::compiled is built for.
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  kernels_with_wgmma(architectures)
  set_target_properties(kernels_support PROPERTIES CUDA_ARCHITECTURES "${architectures}")
else()
  target_sources(kernels_support PRIVATE no_device.cpp)
endif()

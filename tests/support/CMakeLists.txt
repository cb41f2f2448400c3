# What tests and benchmarks share. Each kernel is compiled once, in calls/; their own sources are plain C++.
add_library(kernels_support STATIC voxels.cpp)
target_include_directories(kernels_support PUBLIC ..)
target_link_libraries(kernels_support PUBLIC kernels::kernels kernels_warnings)
target_compile_definitions(kernels_support
  PUBLIC KERNELS_HAVE_CUDA=$<BOOL:${KERNELS_HAVE_CUDA}>
  PRIVATE KERNELS_DEFAULT_DATA_DIR="${PROJECT_SOURCE_DIR}/../shared/data")

if(KERNELS_HAVE_CUDA)
  file(GLOB calls CONFIGURE_DEPENDS calls/*.cu)
  target_sources(kernels_support PRIVATE device.cpp ${calls})
  target_link_libraries(kernels_support PUBLIC CUDA::cudart_static)
else()
  target_sources(kernels_support PRIVATE no_device.cpp)
endif()

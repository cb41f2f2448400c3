# Installs the headers and a relocatable package config.
include(CMakePackageConfigHelpers)

# Inside another project the rules remain, so that its own exported targets may link ours, but run only on request.
option(KERNELS_INSTALL "Install the headers and the package config" ${PROJECT_IS_TOP_LEVEL})
set(kernels_when)
if(NOT KERNELS_INSTALL)
  set(kernels_when COMPONENT kernels EXCLUDE_FROM_ALL)
endif()

set(kernels_config_dir ${CMAKE_INSTALL_DATADIR}/cmake/kernels)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${kernels_when})
install(TARGETS kernels EXPORT kernels)
install(EXPORT kernels NAMESPACE kernels:: FILE kernels-targets.cmake DESTINATION ${kernels_config_dir} ${kernels_when})
install(FILES cmake/kernels-config.cmake cmake/compiled.cmake cmake/compiled_library.cmake cmake/cuda.cmake
        DESTINATION ${kernels_config_dir} ${kernels_when})
# A release keeps every program that was written against an earlier one working.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/kernels-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/kernels-config-version.cmake DESTINATION ${kernels_config_dir} ${kernels_when})

# `cpack` packs what is installed. A consumer's own packaging is left alone.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME kernels-${PROJECT_VERSION})
  include(CPack)
endif()

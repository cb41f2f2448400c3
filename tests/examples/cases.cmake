# Every example runs. Two of them also compare the GPU with the reference, which is a test of its own, so that it can be
# reported as skipped while a failure of the program is still a failure.
foreach(program adam_functor adam_voxel_grid conv_serving dyt_training lidar_backbone sparse_layers sparse_unet)
  add_test(NAME example_${program}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${program}> -DLOG=${program}.log
                   -P ${CMAKE_CURRENT_LIST_DIR}/run.cmake)
  set_tests_properties(example_${program} PROPERTIES FIXTURES_SETUP ${program})
endforeach()

# Points far apart make several voxels each in the strided layers, which is more than the backbone first allows for.
add_executable(scattered_sweep examples/scattered_sweep.cpp)
target_link_libraries(scattered_sweep PRIVATE kernels_warnings)
add_test(NAME example_lidar_backbone_scattered
         COMMAND sh -c "\"$0\" > scattered.bin && \"$1\" scattered.bin scattered.bmp" $<TARGET_FILE:scattered_sweep>
                 $<TARGET_FILE:lidar_backbone>)
set_tests_properties(example_lidar_backbone_scattered PROPERTIES
                     PASS_REGULAR_EXPRESSION "529 points, 0 dropped; voxels 529 4232 .*view is in")

foreach(case "sparse_layers;2 voxels, 4 pairs" "lidar_backbone;2 points")
  list(POP_FRONT case program)
  add_test(NAME example_${program}_matches_reference COMMAND ${CMAKE_COMMAND} -E cat ${program}.log)
  set_tests_properties(example_${program}_matches_reference PROPERTIES FIXTURES_REQUIRED ${program}
                       PASS_REGULAR_EXPRESSION "match(es)? the reference" SKIP_REGULAR_EXPRESSION "is skipped")
  add_test(NAME example_${program}_files
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${program}> -DGOOD=${case}
                   -P ${CMAKE_CURRENT_LIST_DIR}/files.cmake)
endforeach()

if(KERNELS_BUILD_INFER)
  add_test(NAME example_sparse_infer
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:sparse_infer> -P ${CMAKE_CURRENT_LIST_DIR}/infer.cmake)
endif()

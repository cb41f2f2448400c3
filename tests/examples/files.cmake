# Gives PROGRAM, an example that reads rows of 16 bytes, bad files and a good one, for which it must print GOOD.
include(${CMAKE_CURRENT_LIST_DIR}/expect.cmake)

cmake_path(GET PROGRAM STEM folder)  # of its own, since the programs are tested side by side
set(folder ${folder}_files)
file(WRITE ${folder}/empty.i32 "")
file(WRITE ${folder}/truncated.i32 "0000111122223333000011")
file(WRITE ${folder}/two.i32 "00001111222233330000111122224333")  # as voxels, neighbours along z; as points, valid
expect(${folder}/absent.i32 1 "absent.i32: No such file")
expect(${folder} 1 "${folder}: Is a directory")
expect(${folder}/empty.i32 1 "empty.i32: the file is empty")
expect(${folder}/truncated.i32 1 "truncated.i32: the file is truncated")
expect(${folder}/two.i32 0 "${GOOD}")
if(PROGRAM MATCHES "lidar")
  file(WRITE ${folder}/far.bin "000J000J0000000J")  # 2.9 million metres out, as in UTM coordinates
  expect(${folder}/far.bin 1 "far.bin: every point is outside the grid")
  expect("--columns;8;${folder}/two.i32" 0 "read 1 points of 8 floats")
  expect("--columns=2;${folder}/two.i32" 2 "usage")
endif()

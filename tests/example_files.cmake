# Gives PROGRAM, an example that reads rows of 16 bytes, bad files and a good one, for which it must print GOOD.
function(expect file status pattern)
  execute_process(COMMAND ${PROGRAM} ${file} RESULT_VARIABLE actual OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT actual EQUAL status OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "${file}: expected status ${status} and '${pattern}', got ${actual}:\n${text}")
  endif()
endfunction()

file(WRITE voxels/empty.i32 "")
file(WRITE voxels/truncated.i32 "0000111122223333000011")
file(WRITE voxels/two.i32 "00001111222233330000111122224333")  # as voxels, neighbours along z; as points, valid
expect(voxels/absent.i32 1 "absent.i32: No such file")
expect(voxels 1 "voxels: Is a directory")
expect(voxels/empty.i32 1 "empty.i32: the file is empty")
expect(voxels/truncated.i32 1 "truncated.i32: the file is truncated")
expect(voxels/two.i32 0 "${GOOD}")

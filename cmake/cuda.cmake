# Choosing CUDA architectures, for kernels::compiled and for the project's own programs.

# The architectures of this machine's GPUs; Hopper's if it has none. CMake's `native` fails without a GPU, and
# leaves out the `a` that wgmma needs.
function(kernels_detect_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE report RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${report}")
  if(failed OR NOT found)
    set(found 9.0)
  endif()
  list(REMOVE_DUPLICATES found)
  list(TRANSFORM found REPLACE "\\." "")
  list(TRANSFORM found REPLACE "^90$" "90a")
  list(TRANSFORM found APPEND "-real")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Rewrites a list of architectures so that Hopper gets 90a, which runs on the same GPUs as 90 and adds wgmma.
function(kernels_with_wgmma list)
  set(architectures ${${list}})
  if("native" IN_LIST architectures)
    kernels_detect_architectures(detected)
    list(TRANSFORM architectures REPLACE "^native$" "${detected}")
  endif()
  list(TRANSFORM architectures REPLACE "^90-real$" "90a-real")
  list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
  list(REMOVE_DUPLICATES architectures)
  set(${list} ${architectures} PARENT_SCOPE)
endfunction()

# CMAKE_CUDA_ARCHITECTURES, else CUDAARCHS, else this machine's.
function(kernels_default_architectures result)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  elseif(DEFINED ENV{CUDAARCHS})
    set(architectures $ENV{CUDAARCHS})
  else()
    kernels_detect_architectures(architectures)
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

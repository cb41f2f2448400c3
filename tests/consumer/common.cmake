# What the scripts beside this file share. It empties WORK.
file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${WORK} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

separate_arguments(FLAGS)
set(nvcc ${CUDA} -std=c++20 -I${SOURCE}/include --Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror ${FLAGS})

# Machine code, and PTX for newer GPUs.
function(gencode result architecture)
  set(${result} -gencode=arch=compute_${architecture},code=sm_${architecture}
                -gencode=arch=compute_${architecture},code=compute_${architecture} PARENT_SCOPE)
endfunction()

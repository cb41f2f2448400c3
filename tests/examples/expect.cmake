# Runs PROGRAM with a list of arguments, and requires its exit status and a pattern in what it prints.
function(expect arguments status pattern)
  execute_process(COMMAND ${PROGRAM} ${arguments} RESULT_VARIABLE actual OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT actual EQUAL status OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "${arguments}: expected status ${status} and '${pattern}', got ${actual}:\n${text}")
  endif()
endfunction()

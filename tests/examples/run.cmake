# Runs PROGRAM, which must succeed, and keeps what it prints in LOG.
file(REMOVE ${LOG})
execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE text ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
file(WRITE ${LOG} "${text}")

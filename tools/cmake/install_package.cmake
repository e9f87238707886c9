# Installs the files of the Python package that are neither Python modules nor compiled code.

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME package)
install(FILES python/torchrepro.pth DESTINATION .)

# The sources, for `torchrepro build`.
set(patterns base formats pytorch recorder replayer minimizer cli python tools/cmake)
list(TRANSFORM patterns APPEND /*)
file(GLOB_RECURSE shipped RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
list(FILTER shipped EXCLUDE REGEX __pycache__)
install(CODE "
  set(archive \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/torchrepro/sources.tar.gz\")
  file(MAKE_DIRECTORY \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/torchrepro\")
  execute_process(
    COMMAND \"${CMAKE_COMMAND}\" -E tar czf \"\${archive}\" CMakeLists.txt ${shipped}
    WORKING_DIRECTORY \"${PROJECT_SOURCE_DIR}\" COMMAND_ERROR_IS_FATAL ANY)")

set(generated ${PROJECT_BINARY_DIR}/generated)
set(schema ${generated}/formats/file/capture.capnp)
file(MAKE_DIRECTORY ${generated})
cmake_path(GET CAPNP PARENT_PATH capnp_folder)
add_custom_command(
  OUTPUT ${schema}.c++ ${schema}.h
  COMMAND ${CAPNP} compile -I${capnp_folder}/../include -o${capnp_folder}/capnpc-c++:${generated}
          formats/file/capture.capnp
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS file/capture.capnp)

add_part(formats ".;file" base ${CAPNP_LIBRARY} ${KJ_LIBRARY} ${ZSTD_LIBRARY} ${MINIZIP_LIBRARY}
         ${ARCHIVE_LIBRARY} ${ZLIB_LIBRARY})
target_sources(formats PRIVATE ${schema}.c++ ${schema}.h)
target_include_directories(formats SYSTEM PUBLIC ${generated})
target_compile_definitions(formats PUBLIC XXH_INLINE_ALL)
# Each source is compiled separately, so that the modules in a job's process do not link the
# libraries for archives.
set_target_properties(formats PROPERTIES UNITY_BUILD OFF)
target_compile_options(formats PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/file/capnp_cxx20.h)

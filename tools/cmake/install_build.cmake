# Installs what was compiled, as one folder: torchrepro/builds/NAME. It refers to nothing outside
# itself but torch, so that it can be moved. python/torchrepro/_builds.py chooses among such folders.

set(folder torchrepro/builds/${BUILD_NAME})
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME build)

set_target_properties(torchrepro PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(_native _samples cpp_api PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS torchrepro DESTINATION ${folder}/bin)
install(TARGETS _native _samples cpp_api DESTINATION ${folder})
install(DIRECTORY recorder/cpp_api/include DESTINATION ${folder})
configure_file(recorder/cpp_api/torchrepro-config.cmake.in torchrepro-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/torchrepro-config.cmake DESTINATION ${folder}/cmake)

# A shared library from conda-forge is installed too, under the name that the loader looks for.
function(install_if_fetched library soname)
  cmake_path(IS_PREFIX TORCHREPRO_PACKAGES ${library} is_fetched)
  if(is_fetched)
    file(REAL_PATH ${library} real)
    install(PROGRAMS ${real} DESTINATION ${folder}/lib RENAME ${soname})
  endif()
endfunction()
install_if_fetched(${SECCOMP_LIBRARY} libseccomp.so.2)
install_if_fetched(${MINIZIP_LIBRARY} libminizip.so)

foreach(package capnproto cli11 libarchive libseccomp minizip nlohmann_json utfcpp xxhash zlib zstd)
  if(EXISTS ${TORCHREPRO_PACKAGES}/licenses/${package})
    install(DIRECTORY ${TORCHREPRO_PACKAGES}/licenses/${package} DESTINATION torchrepro/licenses)
  endif()
endforeach()

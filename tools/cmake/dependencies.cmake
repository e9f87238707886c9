# Finds the libraries that the build needs. Libraries that the system lacks come from conda-forge.

# A compiler with a system root of its own, such as conda's, does not see the system's headers.
set(sees_system OFF)
if(/usr/include IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  set(sees_system ON)
endif()
option(TORCHREPRO_SYSTEM_PACKAGES "Use the system's libraries where it has them" ${sees_system})
set(TORCHREPRO_PACKAGES ${PROJECT_BINARY_DIR}/packages CACHE PATH "Where to put libraries from conda-forge")

set(python_release ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig as s; print(s.get_path('include'))"
                OUTPUT_VARIABLE python_include OUTPUT_STRIP_TRAILING_WHITESPACE)

# Sets `variable` to a program, a library or a header's folder, or adds its package to `missing`.
function(need kind variable name package)
  unset(found)
  cmake_language(CALL find_${kind} found ${name} NO_CACHE NO_DEFAULT_PATH
                 PATHS ${TORCHREPRO_PACKAGES} PATH_SUFFIXES bin lib include)
  if(NOT found AND TORCHREPRO_SYSTEM_PACKAGES)
    cmake_language(CALL find_${kind} found ${name} NO_CACHE)
  endif()
  set(${variable} ${found} PARENT_SCOPE)
  if(NOT found)
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()

macro(find_all)
  set(missing "")
  # Libraries are static where they can be, so that the installed program needs no system package.
  # The versions are those of which conda-forge has a static library.
  need(program CAPNP capnp capnproto=1.0.2)
  need(library CAPNP_LIBRARY libcapnp.a capnproto=1.0.2)
  need(library KJ_LIBRARY libkj.a capnproto=1.0.2)
  need(library ZSTD_LIBRARY libzstd.a zstd-static=1.5)
  need(library ZLIB_LIBRARY libz.a zlib=1.3)
  need(library ARCHIVE_LIBRARY libarchive.a libarchive=3.8)
  need(library MINIZIP_LIBRARY "NAMES;libminizip.a;libminizip.so" minizip=1.2)
  need(path MINIZIP_HEADER minizip/unzip.h minizip=1.2)
  need(library SECCOMP_LIBRARY libseccomp.so libseccomp=2.6)  # Its licence needs a shared library.
  need(path XXHASH_HEADER xxhash.h xxhash=0.8)
  need(path JSON_HEADER nlohmann/json.hpp nlohmann_json=3.11)
  need(path UTF8_HEADER utf8.h utfcpp=4)
  need(path CLI11_HEADER CLI/CLI.hpp cli11=2.3)
  if(TORCHREPRO_TESTS)
    need(path CATCH_HEADER "NAMES;catch2/catch_all.hpp;catch2/catch.hpp" catch2=2)
  endif()
  # Debian and Fedora keep Python's headers in a package of their own.
  unset(PYTHON_HEADERS)
  find_path(PYTHON_HEADERS Python.h NO_CACHE NO_DEFAULT_PATH
            PATHS ${python_include} ${TORCHREPRO_PACKAGES}/include/python${python_release})
  if(NOT PYTHON_HEADERS)
    list(APPEND missing python=${python_release})
  endif()
  list(REMOVE_DUPLICATES missing)
endmacro()

find_all()
if(missing)
  list(JOIN missing ", " listed)
  message(STATUS "Getting from conda-forge: ${listed}")
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/get_packages.py ${TORCHREPRO_PACKAGES}
            ${missing}
    ERROR_VARIABLE packages_problem)
  find_all()
endif()
if(missing)
  message(FATAL_ERROR "torchrepro needs ${listed}, as development packages of this system or "
                      "from conda-forge, which takes a network and `pip install py-rattler`.\n"
                      "${packages_problem}")
endif()
if(EXISTS ${TORCHREPRO_PACKAGES}/include)
  include_directories(SYSTEM ${TORCHREPRO_PACKAGES}/include)
endif()
include_directories(SYSTEM ${XXHASH_HEADER} ${JSON_HEADER} ${CLI11_HEADER} ${MINIZIP_HEADER}
                    ${UTF8_HEADER})

# conda keeps torch's headers in the environment's own folder, and not in the package.
find_path(TORCH_HEADERS torch/library.h NO_DEFAULT_PATH REQUIRED NO_CACHE
          PATHS ${TORCH_ROOT}/include ${TORCH_ROOT}/../../../../include)

# The headers of fmt and pybind11 lie beside torch's headers, which need exactly those versions.
find_path(FMT_HEADERS fmt/format.h NO_DEFAULT_PATH REQUIRED NO_CACHE
          PATHS ${TORCH_HEADERS} ${TORCH_ROOT}/../../../../include)
add_library(fmt_headers INTERFACE)
target_include_directories(fmt_headers SYSTEM INTERFACE ${TORCH_HEADERS} ${FMT_HEADERS})
target_compile_definitions(fmt_headers INTERFACE FMT_HEADER_ONLY)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE
  ${TORCH_HEADERS} ${TORCH_HEADERS}/torch/csrc/api/include ${FMT_HEADERS})
target_link_libraries(libtorch INTERFACE
  ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so)
# In conda the two libraries are symbolic links, and the linker does not find their dependencies.
target_link_options(libtorch INTERFACE LINKER:--allow-shlib-undefined)

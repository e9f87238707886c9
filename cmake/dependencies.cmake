# Finds what the build needs. Anything missing is reported by its Debian and Ubuntu package name.

function(require found package)
  if(NOT ${found})
    message(FATAL_ERROR "torchrepro needs ${package}. Run: sudo apt-get install ${package}")
  endif()
endfunction()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
require(Python_Development.Module_FOUND python3-dev)
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  message(FATAL_ERROR "${Python_EXECUTABLE} is a free-threaded Python, and torchrepro counts on "
                      "the GIL. Use the ordinary build of Python.")
endif()

find_program(CAPNP capnp)
require(CAPNP capnproto)
# Static, so that the installed program needs no system package.
find_library(CAPNP_LIBRARY libcapnp.a)
find_library(KJ_LIBRARY libkj.a)
require(CAPNP_LIBRARY libcapnp-dev)
find_library(ZSTD_LIBRARY libzstd.a)
require(ZSTD_LIBRARY libzstd-dev)
find_library(ZLIB_LIBRARY libz.a)
require(ZLIB_LIBRARY zlib1g-dev)
find_library(MINIZIP_LIBRARY libminizip.a)
require(MINIZIP_LIBRARY libminizip-dev)
find_library(ARCHIVE_LIBRARY libarchive.a)
require(ARCHIVE_LIBRARY libarchive-dev)
# Shared, for its licence. apt and systemd need it too, so it is there.
find_library(SECCOMP_LIBRARY libseccomp.so)
require(SECCOMP_LIBRARY libseccomp-dev)
find_path(XXHASH_HEADER xxhash.h)
require(XXHASH_HEADER libxxhash-dev)
find_path(JSON_HEADER nlohmann/json.hpp)
require(JSON_HEADER nlohmann-json3-dev)
find_path(CLI11_HEADER CLI/CLI.hpp)
require(CLI11_HEADER libcli11-dev)
include_directories(SYSTEM ${XXHASH_HEADER})

# torch's own CMake package is not used: for a CUDA build it demands the CUDA toolkit.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util, pathlib, runpy
root = pathlib.Path(importlib.util.find_spec("torch").origin).parent
print(root, runpy.run_path(str(root / "version.py"))["__version__"], sep=";")]]
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE no_torch ERROR_QUIET)
if(no_torch)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install torch 2.11 or later, and pass "
                      "--no-build-isolation to pip so that the build can see it.")
endif()
list(GET torch_facts 0 TORCH_ROOT)
list(GET torch_facts 1 TORCH_VERSION)
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "torchrepro needs torch 2.11 or later; this is torch ${TORCH_VERSION}.")
endif()

# torch ships the headers of fmt and pybind11, and its own headers need those very versions.
# conda keeps them in the environment's own folder instead.
find_path(FMT_HEADERS fmt/format.h NO_DEFAULT_PATH REQUIRED NO_CACHE
          PATHS ${TORCH_ROOT}/include ${TORCH_ROOT}/../../../../include)
add_library(fmt_headers INTERFACE)
target_include_directories(fmt_headers SYSTEM INTERFACE ${TORCH_ROOT}/include ${FMT_HEADERS})
target_compile_definitions(fmt_headers INTERFACE FMT_HEADER_ONLY)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE
  ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include ${FMT_HEADERS})
target_link_libraries(libtorch INTERFACE
  ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so)
# In conda those two are links, and the linker does not find what they need in turn.
target_link_options(libtorch INTERFACE LINKER:--allow-shlib-undefined)

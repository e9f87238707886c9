cmake_minimum_required(VERSION 3.22)
project(torchrepro VERSION 0.1.0 LANGUAGES C CXX)

option(TORCHREPRO_TESTS "Build the C++ tests" OFF)
set(TORCHREPRO_PREBUILT "" CACHE PATH "Pack this folder from tools/wheel.py, and compile nothing")

include(tools/cmake/install_package.cmake)
if(TORCHREPRO_PREBUILT)
  install(DIRECTORY ${TORCHREPRO_PREBUILT}/torchrepro DESTINATION . USE_SOURCE_PERMISSIONS)
  return()
endif()
include(tools/cmake/torch.cmake)
if(NOT BUILD_NAME)
  message(WARNING "Nothing is compiled now, and `torchrepro build` can do it later: ${torch_problem}")
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a source's compile time goes to the headers and templates that all sources use. So the
# sources of a target are compiled as one file, and no two of them may define the same name.
option(CMAKE_UNITY_BUILD "Compile the sources of each target as one file" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# A target takes up to 2 GB to compile.
if(NOT DEFINED ENV{CMAKE_BUILD_PARALLEL_LEVEL})
  cmake_host_system_information(RESULT free_mib QUERY AVAILABLE_PHYSICAL_MEMORY)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  math(EXPR jobs "${free_mib} / 2000 + 1")
  if(jobs GREATER cores)
    set(jobs ${cores})
  endif()
  set_property(GLOBAL PROPERTY JOB_POOLS compilers=${jobs})
  set(CMAKE_JOB_POOL_COMPILE compilers)
endif()

include(tools/cmake/dependencies.cmake)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Lets the linker drop the functions that a binary does not use.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
# A job's process may hold other versions of these libraries, so our copies are not exported.
add_link_options(LINKER:--as-needed
                 LINKER:--exclude-libs,libcapnp.a:libkj.a:libzstd.a:libarchive.a)
# The program has to export zlib, which a shared minizip calls.
add_link_options("$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:--exclude-libs,libz.a>")
add_link_options(-pthread)  # pthread is a separate library before glibc 2.34.
include_directories(${PROJECT_SOURCE_DIR})

# Adds a static library, made of the sources that lie directly in the listed folders. The further
# arguments are the libraries that it links.
function(add_part name folders)
  list(TRANSFORM folders APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${folders})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# Programs and modules go directly into the build folder, whichever folder defines them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(folder base formats pytorch recorder replayer minimizer cli python)
  add_subdirectory(${folder})
endforeach()
include(tools/cmake/install_build.cmake)

if(TORCHREPRO_TESTS)
  add_subdirectory(tests)
endif()

cmake_minimum_required(VERSION 3.22)
project(torchrepro VERSION 0.1.0 LANGUAGES C CXX)

option(TORCHREPRO_TESTS "Build the C++ tests" OFF)
set(TORCHREPRO_PREBUILT "" CACHE PATH "Pack this folder from scripts/wheel.py, and compile nothing")

include(cmake/install_package.cmake)
if(TORCHREPRO_PREBUILT)
  install(DIRECTORY ${TORCHREPRO_PREBUILT}/torchrepro DESTINATION . USE_SOURCE_PERMISSIONS)
  return()
endif()
include(cmake/torch.cmake)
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
# Most of a source's compile time goes to the headers and templates that all of them use. So the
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

include(cmake/dependencies.cmake)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Each binary keeps only the functions of a part that it uses.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
# A job's process may hold other versions of these libraries, so ours are not exported.
add_link_options(LINKER:--as-needed
                 LINKER:--exclude-libs,libcapnp.a:libkj.a:libzstd.a:libarchive.a)
add_link_options(-pthread)  # A library of its own before glibc 2.34.
include_directories(${PROJECT_SOURCE_DIR})

# Each part is one static library, made of the sources that lie directly in its folders.
function(add_part name folders)
  list(TRANSFORM folders APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${folders})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

set(schema ${PROJECT_BINARY_DIR}/generated/formats/capture.capnp)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
cmake_path(GET CAPNP PARENT_PATH capnp_folder)
add_custom_command(
  OUTPUT ${schema}.c++ ${schema}.h
  COMMAND ${CAPNP} compile -I${capnp_folder}/../include
          -o${capnp_folder}/capnpc-c++:${PROJECT_BINARY_DIR}/generated formats/capture.capnp
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS formats/capture.capnp)

add_part(base base fmt_headers)
add_part(sandbox sandbox base ${SECCOMP_LIBRARY})
add_part(formats formats base ${CAPNP_LIBRARY} ${KJ_LIBRARY} ${ZSTD_LIBRARY}
         ${MINIZIP_LIBRARY} ${ARCHIVE_LIBRARY} ${ZLIB_LIBRARY})
target_sources(formats PRIVATE ${schema}.c++ ${schema}.h)
target_include_directories(formats SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(formats PUBLIC XXH_INLINE_ALL)
# Compiled apart, so that the modules in a job's process do not link the libraries for archives.
set_target_properties(formats PROPERTIES UNITY_BUILD OFF)
target_compile_options(formats PRIVATE -include ${PROJECT_SOURCE_DIR}/formats/capnp_cxx20.h)

add_part(ops "ops;ops/cpu_forms" formats libtorch)
add_part(device device base libtorch ${CMAKE_DL_LIBS})
add_part(recorder recorder ops device)
target_compile_options(recorder PRIVATE -fno-plt)  # Saves a jump in each of its calls of libtorch.
add_part(harvest "recorder/harvest;recorder/harvest/graphs" recorder)
add_part(doctor doctor device formats sandbox)
add_part(replayer replayer ops device sandbox)
add_part(scanner scanner replayer)
add_part(analysis "analysis;analysis/nan;analysis/samples;analysis/verify" replayer doctor)
add_part(report report analysis)
add_part(minimizer "minimizer;minimizer/passes;minimizer/export" analysis)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(torchrepro ${cli_sources})
target_link_libraries(torchrepro PRIVATE minimizer report harvest scanner)
target_compile_definitions(torchrepro PRIVATE TORCHREPRO_VERSION="${PROJECT_VERSION}")

file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cpp python/native/*.c)
add_library(_native MODULE ${native_sources})
target_link_libraries(_native PRIVATE recorder ${TORCH_ROOT}/lib/libtorch_python.so)

file(GLOB samples_sources CONFIGURE_DEPENDS python/samples/*.cpp)
add_library(_samples MODULE ${samples_sources} python/native/leaves.cpp)
target_link_libraries(_samples PRIVATE scanner ${TORCH_ROOT}/lib/libtorch_python.so)

foreach(module _native _samples)
  set_target_properties(${module} PROPERTIES PREFIX "")
  target_include_directories(${module} SYSTEM PRIVATE ${PYTHON_HEADERS})
endforeach()

# For libtorch users.
add_library(library SHARED library/record.cpp)
set_target_properties(library PROPERTIES OUTPUT_NAME torchrepro)
target_include_directories(library PRIVATE library/include)
target_link_libraries(library PRIVATE recorder)

include(cmake/install_build.cmake)

if(TORCHREPRO_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/*.cpp)
  add_executable(unit_tests ${test_sources})
  target_link_libraries(unit_tests PRIVATE minimizer report harvest scanner)
  target_compile_options(unit_tests PRIVATE -O0)
  set_target_properties(unit_tests PROPERTIES UNITY_BUILD OFF)  # torch has a macro CHECK too.
  find_package(Catch2 REQUIRED HINTS ${CATCH_HEADER}/..)
  target_link_libraries(unit_tests PRIVATE Catch2::Catch2)
  target_compile_definitions(unit_tests PRIVATE TORCHREPRO_CATCH2_VERSION=${Catch2_VERSION_MAJOR})

  add_executable(conformance_driver tests/conformance/driver.cpp)
  target_link_libraries(conformance_driver PRIVATE analysis)

  add_executable(verify_rates tests/conformance/verify_rates.cpp)
  target_link_libraries(verify_rates PRIVATE analysis)

  add_library(forms_as_kernels MODULE tests/forms/as_kernels.cpp)
  target_link_libraries(forms_as_kernels PRIVATE replayer)

  add_library(custom_ops MODULE tests/tools/custom_ops.cpp)
  target_link_libraries(custom_ops PRIVATE libtorch)

  add_executable(strip_paths tests/tools/strip_paths.cpp)
  target_link_libraries(strip_paths PRIVATE formats)

  # These are built elsewhere, by a test and by `make fuzz`. This is for clang-tidy.
  add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL examples/cpp/train.cpp tests/fuzz/reader.cpp)
  target_include_directories(built_elsewhere PRIVATE library/include)
  target_link_libraries(built_elsewhere PRIVATE libtorch formats)

  # tests/simcuda/build.py compiles it, for whichever torch runs the tests. This is for clang-tidy.
  file(GLOB simcuda_sources CONFIGURE_DEPENDS tests/simcuda/*/*.cpp)
  file(GLOB cuda_headers ${TORCH_ROOT}/../nvidia/cu*/include)
  add_library(simcuda OBJECT EXCLUDE_FROM_ALL ${simcuda_sources})
  target_include_directories(simcuda SYSTEM PRIVATE ${cuda_headers}
                             ${TORCH_ROOT}/../triton/backends/nvidia/include)
  target_link_libraries(simcuda PRIVATE libtorch)
endif()

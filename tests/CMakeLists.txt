file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE minimizer report collector scanner)
target_compile_options(unit_tests PRIVATE -O0)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD OFF)  # torch has a macro CHECK too.
find_package(Catch2 REQUIRED HINTS ${CATCH_HEADER}/..)
target_link_libraries(unit_tests PRIVATE Catch2::Catch2)
target_compile_definitions(unit_tests PRIVATE TORCHREPRO_CATCH2_VERSION=${Catch2_VERSION_MAJOR})

add_executable(conformance_driver conformance/driver.cpp)
target_link_libraries(conformance_driver PRIVATE analysis)

add_executable(verify_rates conformance/verify_rates.cpp)
target_link_libraries(verify_rates PRIVATE analysis)

add_library(fallbacks_as_kernels MODULE replayer/fallbacks/as_kernels.cpp)
target_link_libraries(fallbacks_as_kernels PRIVATE engine)

add_library(custom_ops MODULE support/custom_ops.cpp)
target_link_libraries(custom_ops PRIVATE libtorch)

add_executable(strip_paths support/strip_paths.cpp)
target_link_libraries(strip_paths PRIVATE formats)

# The two targets below are never built. They give clang-tidy a command for each source.

# A test builds the example, and `make fuzz` builds the fuzzer.
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/docs/examples/cpp/train.cpp
            fuzz/reader.cpp)
target_include_directories(built_elsewhere PRIVATE ${PROJECT_SOURCE_DIR}/recorder/cpp_api/include)
target_link_libraries(built_elsewhere PRIVATE libtorch formats)

# simcuda/build.py compiles the simulator, for whichever torch runs the tests.
file(GLOB simcuda_sources CONFIGURE_DEPENDS simcuda/*/*.cpp)
file(GLOB cuda_headers ${TORCH_ROOT}/../nvidia/cu*/include)
add_library(simcuda OBJECT EXCLUDE_FROM_ALL ${simcuda_sources})
target_include_directories(simcuda SYSTEM PRIVATE ${cuda_headers}
                           ${TORCH_ROOT}/../triton/backends/nvidia/include)
target_link_libraries(simcuda PRIVATE libtorch)

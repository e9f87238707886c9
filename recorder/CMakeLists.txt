# The code that runs inside a job's process.
add_part(recorder ".;collation;encoding;interception;journal;service;snapshots;triggers" ops device)
target_compile_options(recorder PRIVATE -fno-plt)  # Saves a jump in each call into libtorch.
target_compile_options(recorder PRIVATE -fopenmp-simd)  # Vectorizes the marked loops. Links nothing.

# The code that runs in the `torchrepro` program, and turns a journal into a capture.
add_part(collector "collector;collector/causes;collector/graphs;collector/memory;collector/rescue" recorder sandbox)

# libtorchrepro.so, for programs that use libtorch directly.
add_library(cpp_api SHARED cpp_api/record.cpp)
set_target_properties(cpp_api PROPERTIES OUTPUT_NAME torchrepro)
target_include_directories(cpp_api PRIVATE cpp_api/include)
target_link_libraries(cpp_api PRIVATE recorder)

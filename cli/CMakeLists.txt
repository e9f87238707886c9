file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(torchrepro ${sources})
target_link_libraries(torchrepro PRIVATE minimizer report collector scanner)
target_compile_definitions(torchrepro PRIVATE TORCHREPRO_VERSION="${PROJECT_VERSION}")

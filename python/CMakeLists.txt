# The extension module that every recorded process loads.
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp native/*.c)
add_library(_native MODULE ${native_sources})
target_link_libraries(_native PRIVATE recorder ${TORCH_ROOT}/lib/libtorch_python.so)

# The extension module that a process loads only after a failure, or under `torchrepro scan`.
file(GLOB samples_sources CONFIGURE_DEPENDS samples/*.cpp)
add_library(_samples MODULE ${samples_sources} native/leaves.cpp)
target_link_libraries(_samples PRIVATE scanner ${TORCH_ROOT}/lib/libtorch_python.so)

foreach(module _native _samples)
  set_target_properties(${module} PROPERTIES PREFIX "")
  target_include_directories(${module} SYSTEM PRIVATE ${PYTHON_HEADERS})
endforeach()

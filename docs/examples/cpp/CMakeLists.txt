# cmake -S docs/examples/cpp -B build-example \
#   -Dtorchrepro_DIR="$(python -c 'import torchrepro; print(torchrepro.cmake_dir)')" \
#   -DTORCH_ROOT="$(python -c 'import torch; print(torch.__path__[0])')"
cmake_minimum_required(VERSION 3.22)
project(train CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(torchrepro REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE torchrepro::torchrepro)

# find_package(Torch) does as well, but for a CUDA build of torch it needs the CUDA toolkit.
target_include_directories(train SYSTEM PRIVATE
  ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)
target_link_libraries(train PRIVATE ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so)

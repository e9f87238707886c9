#pragma once

#include <cstdint>

// Measures the host memory of a running process, from any process on the same machine. Mapped
// files, such as torch's libraries, do not count. Both functions return bytes, or 0 if the process
// has ended.
namespace torchrepro {

int64_t private_memory(int pid);
int64_t peak_private_memory(int pid);

}  // namespace torchrepro

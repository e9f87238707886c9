#pragma once

#include <cstdint>

// How much host memory a running process takes. Mapped files, such as torch's libraries, do not
// count. Both give bytes, or 0 if the process has ended.
namespace torchrepro {

int64_t private_memory(int pid);
int64_t peak_private_memory(int pid);

}  // namespace torchrepro

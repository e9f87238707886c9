#pragma once

#include <cstdint>

namespace torchrepro::sandbox {

// What a process that handles a stranger's values may still do.
enum class Freedom : uint8_t {
  kArithmetic,  // Compute, start threads, read files, and write to the descriptors that it has.
  kScript,      // The same, and start programs, which inherit these bounds.
  kDevice,      // Any system call: a GPU's driver opens devices and sockets, and writes caches.
};

// Takes away the rest, for good, along with any way to gain privileges. `memory` caps what the
// process may allocate; 0 is three quarters of the machine's. Call it while there is one thread.
// Throws InputError if the kernel refuses.
void confine(Freedom freedom, int64_t memory);

}  // namespace torchrepro::sandbox

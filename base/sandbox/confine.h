#pragma once

#include <cstdint>

#include "base/file.h"

// Limits what a child process can do. SECURITY.md says what that promises.
namespace torchrepro::sandbox {

// What a process that handles a stranger's values may still do.
enum class Rights : uint8_t {
  kArithmetic,  // Compute, start threads, read files, and write to the descriptors that it has.
  kAnyCall,     // Any system call: a GPU's driver opens devices and sockets, and writes caches.
};

// Takes away the rest, for good, along with any way to gain privileges. `memory` caps what the
// process may allocate; 0 is three quarters of the machine's. Call it while there is one thread.
// Throws InputError if the kernel refuses.
void confine(Rights rights, int64_t memory);

// The filter of kArithmetic as a BPF program, for a process that loads it by itself once it has
// started up. The descriptor is inherited by new programs.
Descriptor export_arithmetic_filter();

}  // namespace torchrepro::sandbox

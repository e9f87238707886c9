#pragma once

#include <cstdint>

#include "base/file.h"

// Limits what a child process can do. A child confines itself before it runs the ops of an
// untrusted capture. SECURITY.md says what the confinement guarantees.
namespace torchrepro::sandbox {

// What a confined process may still do.
enum class Rights : uint8_t {
  kArithmetic,  // Compute, start threads, read files, and write to the descriptors that it has.
  kAnyCall,     // Make any system call. A GPU driver opens devices and sockets, and writes caches.
};

// Permanently removes all other rights from the calling process, along with any way to gain
// privileges. `memory` caps the bytes that the process may allocate, and 0 means three quarters of
// the usable memory. The process must have only one thread. Throws InputError if the kernel rejects
// the confinement.
void confine(Rights rights, int64_t memory);

// Returns the cap that `confine` has put on this process's memory, or else the usable memory.
int64_t memory_cap();

// Returns a file with the filter of kArithmetic as a BPF program, for a process that loads the
// filter itself after its start-up. The descriptor stays open across exec.
Descriptor export_arithmetic_filter();

}  // namespace torchrepro::sandbox

#pragma once

#include <functional>
#include <span>

// Keeps the job's OpenMP thread binding away from torchrepro's own processes.
//
// Variables such as OMP_PROC_BIND make an OpenMP runtime bind the first thread to one CPU as soon
// as the runtime is loaded. libtorch loads such a runtime, and every child process then inherits
// that single CPU.
namespace torchrepro {

// Removes the binding variables from an environment. The native program calls this function once,
// before the constructor of any library has run, so the function allocates nothing.
void hide_openmp_binding(char** environment);

// Returns the "NAME=value" entries that were removed, so that they can be passed on to the job.
std::span<const char* const> hidden_openmp_binding();

// Calls `start_child` in a job's process, to start one of torchrepro's programs. The calling thread
// may already be bound, so it gets the CPUs of all OpenMP places during the call, and the child
// inherits those CPUs.
void call_unbound(const std::function<void()>& start_child);

}  // namespace torchrepro

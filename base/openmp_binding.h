#pragma once

#include <functional>
#include <span>

// Variables such as OMP_PROC_BIND make an OpenMP runtime bind the first thread to one CPU as soon
// as the runtime is loaded. libtorch loads one, and every child process inherits that one CPU. The
// binding is meant for the job alone, so these functions keep it away from our own processes.
namespace torchrepro {

// Takes the binding variables out of an environment. The native program calls this function once,
// before the constructor of any library has run, so it allocates nothing.
void hide_openmp_binding(char** environment);

// The "NAME=value" entries that were hidden. The job gets them back.
std::span<const char* const> hidden_openmp_binding();

// For a job's process that starts one of our programs. The calling thread may be bound already, so
// it has the CPUs of all the OpenMP places while `start_child` runs, and the child inherits those.
void call_unbound(const std::function<void()>& start_child);

}  // namespace torchrepro

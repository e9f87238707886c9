#pragma once

#include <string>

#include "recorder/journal/journal_layout.h"

// Writes how the job's process ends into the journal's header, where the collector reads it. The
// first recording installs the exit, terminate and signal handlers, and they stay installed for the
// life of the process.
namespace torchrepro::recorder {

// Makes the handlers write into this header: the exit code, or the signal of a crash and the C++
// exception behind the crash. The collector cannot learn these by itself, because it need not be
// the process's parent. A null header turns the reports off.
//
// If the process aborts itself, the handler of SIGABRT calls `on_abort` before the process dies.
// The argument says whether an uncaught C++ exception is the cause. Its message has been printed by
// then.
using AbortListener = void (*)(bool by_exception);
void report_end_to(journal::Header* header, AbortListener on_abort = nullptr);

// Returns the journal's number for the calling thread. Safe in a signal handler.
uint32_t current_thread();

// Returns the nanoseconds since 1970. Safe in a signal handler.
int64_t time_now();

// Sets the journal's final state, unless a final state is set already. Safe in a signal handler.
void note_end(journal::State state, int code);

// Returns a text such as "host: 2.1 GB at the peak". `whose` is RUSAGE_SELF or RUSAGE_CHILDREN.
std::string describe_host_peak(int whose);

}  // namespace torchrepro::recorder

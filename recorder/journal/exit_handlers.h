#pragma once

#include <string>

#include "recorder/journal/journal_layout.h"

// Writes how the job's process ends into the journal's header, where the collector reads it. The
// recorder turns this on when a recording starts. Its exit, terminate and signal handlers then stay
// installed for the life of the process.
namespace torchrepro::recorder {

// Makes this process write into the header, where it can, its exit code, or the signal of a crash
// and the C++ exception behind it. From outside, only its parent could learn the first two. Null
// turns it off.
void report_end_to(journal::Header* header);

// The calling thread, as the journal numbers it. Safe in a signal handler.
uint32_t current_thread();

// Nanoseconds since 1970. Safe in a signal handler.
int64_t time_now();

// Sets the journal's final state, unless it has one. Safe in a signal handler.
void note_end(journal::State state, int code);

// "host: 2.1 GB at the peak", for RUSAGE_SELF or RUSAGE_CHILDREN.
std::string describe_host_peak(int whose);

}  // namespace torchrepro::recorder

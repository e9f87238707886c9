#pragma once

#include "base/file.h"
#include "recorder/recording.h"

// Holds a process that is about to end, so that the collector can read its memory. The process then
// ends as it would have. The recorder's entry points call these functions on the thread that ends
// the process, and `socket` is the process's connection to the collector.
namespace torchrepro::recorder {

// Holds a process whose failure the journal describes. The caller must not hold the GIL.
void hold_after_failure(const GuardedDescriptor& socket, Recording& recording);

// Holds a process that may be about to exit, and whose recording goes on. The caller must not hold
// the GIL.
void hold_before_exit(const GuardedDescriptor& socket, Recording& recording);

// Pauses a job that has met a value that is not finite, if a pause is still due. The job then goes
// on.
void pause_for_request(const GuardedDescriptor& socket, Recording& recording);

// Holds a process that is aborting, from its handler of SIGABRT. The job's Python code does not run
// again. If a request hangs, as it may in a damaged process, SIGABRT ends the process after 20 s.
void hold_before_abort(const GuardedDescriptor& socket, Recording& recording);

// Resets the state of these functions in a forked child.
void forget_holds();

}  // namespace torchrepro::recorder

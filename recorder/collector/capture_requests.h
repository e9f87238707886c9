#pragma once

#include "recorder/collector/assemble.h"
#include "recorder/collector/failure.h"

// Makes the capture of a value that was not finite in a job that `--nan` did not stop, or of a
// step that was saved on request. The Collector calls these in its own process.
namespace torchrepro::collector {

// For a process that goes on, or that has ended in some other way much later.
Failure survived_alarm(const JournalReader& journal, const journal::CaptureRequest::Details& alarm);

// A job that looks at its loss may raise an error of its own, or exit, right after it. Returns the
// alarm that this failure follows in that way, if its capture has not been written.
const journal::CaptureRequest* alarm_just_before(const JournalReader& journal,
                                                 const Failure& failure);

// Ends the ops with an entry for the value, or marks the capture as a requested step. Throws if the
// value's op is not among them.
void end_with_alarm(Assembled& assembled, const journal::CaptureRequest::Details& alarm);

}  // namespace torchrepro::collector

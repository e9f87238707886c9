#pragma once

#include "recorder/collector/assemble.h"
#include "recorder/collector/failure.h"

// Handles capture requests, with which the recorder asks for a capture while the job continues. A
// request reports a non-finite event that the NaN guard did not stop, or a step that the user asked
// to save. The Collector calls these functions in its own process.
namespace torchrepro::collector {

// Describes a capture request as a Failure. The process still runs, or has ended for an unrelated
// reason.
Failure failure_of_request(const JournalReader& journal,
                           const journal::CaptureRequest::Details& request);

// Returns the unwritten capture request whose non-finite event led to this failure, or null. A job
// that checks its loss may raise an error or exit right after such an event.
const journal::CaptureRequest* request_just_before(const JournalReader& journal,
                                                   const Failure& failure);

// For a non-finite event, drops the ops after the event and appends a NaN check. For a requested
// step, sets the facts that say so. Throws if the op of the event is not in the capture.
void end_with_request(Assembled& assembled, const journal::CaptureRequest::Details& request);

}  // namespace torchrepro::collector

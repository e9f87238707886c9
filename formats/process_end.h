#pragma once

#include "formats/trace.h"

// Works out how a recorded process ended, by classifying the error texts of its capture. The
// collector does this once for each capture. The reader does it for a capture that was stored
// without the result. Analyses call the predicates below, and never interpret the texts.
namespace torchrepro {

// The value of the fact `reported` for a process that vanished.
constexpr std::string_view kEndedAbruptly =
    "killed or ended abruptly (SIGKILL, SIGTERM or os._exit)";

// The value of the fact `reported` for a rank that finished while other ranks still waited for it.
constexpr std::string_view kFinished = "exit code 0";

// Sets `capture.end` and each op's `error_kind`. `seen` is how the end looked from outside the
// job's code, such as an exception, an exit or a signal. Call this function once the facts and the
// ops' endings are final.
void classify_end(Capture& capture, ProcessEnd::Kind seen, int signal, bool devices_checked);

// Calls `classify_end`, and infers its arguments from the stored facts.
void classify_stored_end(Capture& capture);

// Returns whether the process failed only because another process did. Such a process lost its
// peer, timed out waiting for a peer, was stopped by the launcher, or is the launcher.
bool is_secondary_failure(const Capture& capture);

// Returns whether the process ended with an exit code or with an error in the job's own code, such
// as a typo, and nothing suggests that an op or a device was involved.
bool is_non_op_error(const Capture& capture);

// Returns whether the process ended with an argument error from one of torch's built-in ops.
bool has_own_op_error(const Capture& capture);

// Returns the texts of the errors that the job and its device ended with.
std::string device_error_text(const Capture& capture);

// Returns whether a kernel accessed an invalid address.
bool met_illegal_address(const Capture& capture);

// Returns whether the op's own checks raised the job's error. A device fault or a lack of memory
// that surfaced in the op does not count.
bool raised_by_itself(const Op& op);

// Returns whether a kernel that was queued without an error may have caused the failure.
bool may_be_device_fault(const Capture& capture);

}  // namespace torchrepro

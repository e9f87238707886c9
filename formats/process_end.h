#pragma once

#include "formats/trace.h"

// Turns the error texts of a capture into kinds. The collector does this once, and the reader does
// it for a capture that was stored without them. No other code reads meaning from those texts.
namespace torchrepro {

// The fact `reported` of a process that vanished.
constexpr std::string_view kEndedAbruptly =
    "killed or ended abruptly (SIGKILL, SIGTERM or os._exit)";

// The fact `reported` of a rank that finished while others still waited for it.
constexpr std::string_view kFinished = "exit code 0";

// Sets `end`, and each op's `error_kind`. `seen` is what was seen from outside the job's code: an
// exception, an exit, a signal or nothing. Call it once the facts and the ops' endings are final.
void classify_end(Capture& capture, ProcessEnd::Kind seen, int signal, bool devices_checked);

// The same, with what was seen read back from the fact `reported`.
void classify_stored_end(Capture& capture);

// Whether the process only met the failure of another: it lost its peer, waited for it in vain, was
// stopped by the launcher, or is the launcher.
bool is_secondary_failure(const Capture& capture);

// Whether the process ended on an error of its own code, such as a typo, or on an exit code, with
// no sign that an op or a device had a part in it.
bool is_non_op_error(const Capture& capture);

// Whether one of torch's own ops refused its arguments, and the process ended on that.
bool has_own_op_error(const Capture& capture);

// Whether a kernel reached outside its memory.
bool met_illegal_address(const Capture& capture);

// Whether the op raised the job's error from its own checks, and did not just pass on a device's.
bool raised_by_itself(const Op& op);

// Whether the job may have died of a kernel that had been queued without an error.
bool may_be_device_fault(const Capture& capture);

}  // namespace torchrepro

#pragma once

#include "formats/trace.h"

// When one process of a job fails, the others fail after it.
namespace torchrepro {

// What a process is said to have died with when nothing says how.
constexpr std::string_view kEndedAbruptly =
    "killed or ended abruptly (SIGKILL, SIGTERM or os._exit)";

// Whether the process only met the failure of another: it lost its peer, waited for it in vain, was
// stopped by the launcher, or is the launcher.
bool is_knock_on(const Capture& capture);

// Whether this rank was still running when that peer gave up waiting, and was then stopped.
bool outlasted(const Capture& capture, const Capture& peer);

// Nanoseconds since 1970, or 0.
int64_t failed_at(const Capture& capture);

// Of two processes of one job, whether the first is the likelier cause of the other's failure.
bool failed_before(const Capture& left, const Capture& right);

}  // namespace torchrepro

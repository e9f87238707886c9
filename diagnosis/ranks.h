#pragma once

#include "formats/attachments.h"
#include "replayer/replay.h"

// When one process of a job fails, the others fail after it. Commands call these to find which of
// several captures is the cause.
namespace torchrepro {

// Whether this rank was still running when that peer gave up waiting, and was then stopped.
bool outlasted(const Capture& capture, const Capture& peer);

// Of two processes of one job, whether the first is the likelier cause of the other's failure.
bool failed_before(const Capture& left, const Capture& right);

// Orders captures so that the first is the failure that the others of its job followed from. Of
// several jobs, the latest comes first. Where ranks share a NaN, it replays to see which made it.
void put_first_failure_first(std::vector<NamedCapture>& captures, const ReplayOptions& options);

}  // namespace torchrepro

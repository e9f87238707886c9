#pragma once

#include "formats/attachments.h"
#include "replayer/options.h"

// When one process of a job fails, the others fail after it. Commands call these to find which of
// several captures is the cause.
namespace torchrepro {

// Whether this rank was still running when that peer gave up waiting, and was then stopped.
bool outlasted(const Capture& capture, const Capture& peer);

// Of two processes of one job, whether the first is the likelier cause of the other's failure.
bool failed_before(const Capture& left, const Capture& right);

enum class PeerRelation : uint8_t {
  kOwnFailure,
  kMayHaveHung,    // A peer gave up waiting for it.
  kCauseElsewhere  // It only followed a failure of which there is no capture.
};

// For the capture that comes first among those of a job.
PeerRelation relate_to_peers(const Capture& capture, const std::vector<NamedCapture>& peers);

// Orders captures so that the first is the failure that the others of its job followed from. Of
// several jobs, the latest comes first. Where ranks share a NaN, it replays to see which made it.
void put_first_failure_first(std::vector<NamedCapture>& captures, const ReplayOptions& options);

}  // namespace torchrepro

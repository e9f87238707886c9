#pragma once

#include "formats/file/attachments.h"
#include "replayer/analysis/collectives.h"
#include "replayer/engine/options.h"

// When one process of a job fails, the other processes usually fail after it. Commands call these
// functions to find which of several captures holds the cause. shows_hang and
// put_first_failure_first may replay, so their callers must follow the rules in
// replayer/analysis/replay.h.
namespace torchrepro {

// Returns true if `left` more likely caused the failure of `right` than the reverse. Both captures
// are of one job.
bool failed_before(const Capture& left, const Capture& right);

// Relates the process that failed first to the other processes of its job. The members point into
// the captures.
struct PeerFindings {
  enum class Relation : uint8_t {
    kOwnFailure,
    kEndedFirst,     // The process vanished while all others were still running.
    kMayHaveHung,    // It was running outside any collective when a peer gave up waiting.
    kCauseElsewhere  // It failed because of another failure that has no capture.
  };

  Relation relation = Relation::kOwnFailure;
  std::optional<CollectiveMismatch> mismatch;
  // Lists each rank's last collective, if the ranks disagree or a rank waited in vain or stalled.
  std::vector<RankCall> last_collectives;
  // Lists the ranks for which waited_in_vain in collectives.h returns true.
  std::vector<const Capture*> waited_in_vain;
};

// `job` must be in the order that put_first_failure_first gives.
PeerFindings relate_to_peers(std::span<const NamedCapture> job);

// Returns true if the captures show a failure or a hang rather than a pause. `idle` holds the
// captures of the processes that were running no ops when the job was asked to stop.
bool shows_hang(std::span<const NamedCapture> idle);

// Reorders the captures so that those of the latest job come first, led by the failure that caused
// the others. If several ranks hold a NaN, it replays them to find the rank that produced the NaN.
// Returns how many captures the latest job has.
size_t put_first_failure_first(std::span<NamedCapture> captures, const ReplayOptions& options);

}  // namespace torchrepro

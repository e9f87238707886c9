#pragma once

#include "formats/file/attachments.h"
#include "replayer/analysis/collectives.h"
#include "replayer/engine/options.h"

// When one process of a job fails, the others fail after it. Commands call these to find which of
// several captures is the cause.
namespace torchrepro {

// Of two processes of one job, whether the first is the likelier cause of the other's failure.
bool failed_before(const Capture& left, const Capture& right);

// How the process that comes first stands to the others of its job. It points into the captures.
struct PeerFindings {
  enum class Relation : uint8_t {
    kOwnFailure,
    kEndedFirst,     // It vanished while all others still ran.
    kMayHaveHung,    // It still ran, in no collective, when a peer gave up waiting.
    kCauseElsewhere  // It only followed a failure of which there is no capture.
  };

  Relation relation = Relation::kOwnFailure;
  std::optional<CollectiveMismatch> mismatch;
  // The last collective of each rank, if they differ or a rank timed out.
  std::vector<RankCall> last_collectives;
  std::vector<const Capture*> waited_in_vain;  // See the function of that name.
};

// `job` is in the order of put_first_failure_first.
PeerFindings relate_to_peers(std::span<const NamedCapture> job);

// For the captures of processes that had stopped running ops when the job was asked to stop:
// whether they show a failure or a hang, and not just a pause. It may replay the saved operands.
bool shows_hang(std::span<const NamedCapture> idle);

// Orders captures so that the first is the failure that the others of its job followed from. Of
// several jobs, the latest comes first. Where ranks share a NaN, it replays to see which made it.
// Returns how many captures that job has.
size_t put_first_failure_first(std::span<NamedCapture> captures, const ReplayOptions& options);

}  // namespace torchrepro

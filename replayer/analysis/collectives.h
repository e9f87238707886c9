#pragma once

#include <span>

#include "formats/trace.h"

// Compares the collectives that the ranks of one job called, to find where they went different
// ways. It runs no op. Its results point into the captures.
namespace torchrepro {

struct RankCall {
  const Capture* rank = nullptr;
  const Collective* call = nullptr;  // Null if it made no such call.
};

struct CollectiveMismatch {
  enum class Kind : uint8_t { kOtherOp, kOtherSize, kNotJoined };

  // Why some ranks are taken to be those that differ.
  enum class Evidence : uint8_t {
    kNone,
    kAbsent,    // Others waited for them.
    kMinority,  // Most ranks agree with each other.
    kHabit,     // The others did as they had done before at this point, and these did not.
  };

  Kind kind = Kind::kNotJoined;
  int64_t number = 0;           // Of the first call in the group that is not the same on all ranks.
  std::vector<RankCall> calls;  // That call, for each rank of the group.
  std::vector<const Capture*> differing;
  Evidence evidence = Evidence::kNone;
};

// Nothing if the ranks agree, or if one failed for a reason of its own and the rest only followed.
std::optional<CollectiveMismatch> find_collective_mismatch(std::span<const Capture* const> job);

// Whether the rank waited for a peer in vain: it timed out, or it was in a collective that a peer
// had not joined when it stalled or when a watchdog's thread aborted it.
bool waited_in_vain(const Capture* rank, std::span<const Capture* const> job);

// Whether another rank has yet to join this rank's last collective.
bool waits_in_last_collective(const Capture& rank, std::span<const Capture* const> job);

}  // namespace torchrepro

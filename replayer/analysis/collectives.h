#pragma once

#include <span>

#include "formats/trace.h"

// Compares the collectives that the ranks of one job called, to find the first call on which the
// ranks disagree. ranks.cpp calls these functions. They run no op, and their results point into the
// captures.
namespace torchrepro {

struct RankCall {
  const Capture* rank = nullptr;
  const Collective* call = nullptr;  // Null if the rank made no such call.
};

struct CollectiveMismatch {
  enum class Kind : uint8_t { kOtherOp, kOtherSize, kNotJoined };

  // Says why the ranks in `differing` are blamed rather than the other ranks.
  enum class Evidence : uint8_t {
    kNone,
    kAbsent,    // The other ranks waited for these ranks.
    kMinority,  // Most ranks agree with each other.
    kHistory,   // Only these ranks departed from their own earlier sequence of calls.
  };

  Kind kind = Kind::kNotJoined;
  // The number, within its process group, of the first call that differs between ranks.
  int64_t number = 0;
  std::vector<RankCall> calls;  // That call as each rank of the group made it.
  std::vector<const Capture*> differing;
  Evidence evidence = Evidence::kNone;
};

// Returns nullopt if the ranks agree, or if one rank failed for an unrelated reason and the others
// only failed as a result.
std::optional<CollectiveMismatch> find_collective_mismatch(std::span<const Capture* const> job);

// Returns true if the rank waited for a peer that never came. Either the rank timed out, or it
// stalled or was aborted by a watchdog thread inside a collective that a peer had not joined.
bool waited_in_vain(const Capture* rank, std::span<const Capture* const> job);

// Returns true if another rank has yet to join this rank's last collective.
bool waits_in_last_collective(const Capture& rank, std::span<const Capture* const> job);

}  // namespace torchrepro

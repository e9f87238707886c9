#pragma once

#include "replayer/replay.h"
#include "replayer/wire.h"

// Lets a child answer with the values of replay.h.
namespace torchrepro {

inline void to_json(nlohmann::json& /*out*/, const Passed& /*passed*/) {}
inline void from_json(const nlohmann::json& /*in*/, Passed& /*passed*/) {}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Offence, operand, value, position, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NonFinite, source, value, tensor, position, count, operands,
                                   spread_by)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failed, op, message, offence, certainty, may_crash, non_finite)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inconclusive, reason, mode_unavailable, reached_end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Replay, outcome, device_type)

}  // namespace torchrepro

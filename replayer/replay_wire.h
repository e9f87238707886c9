#pragma once

#include <algorithm>

#include "replayer/replay.h"
#include "sandbox/answer.h"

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

// A child has run kernels on a stranger's values, so what it answers is checked like a file.
inline void require_ops_of(const Capture& capture, const std::vector<size_t>& ops) {
  if (std::ranges::any_of(ops, [&](size_t op) { return op >= capture.ops.size(); })) {
    throw InputError("the replay named an op that the capture does not have");
  }
}

inline void require_ops_of(const Capture& capture, const Replay& replay) {
  const Failed* failure = replay.failure();
  if (failure == nullptr) return;
  if (failure->op) require_ops_of(capture, std::vector{*failure->op});
  if (failure->non_finite) require_ops_of(capture, failure->non_finite->spread_by);
}

}  // namespace torchrepro

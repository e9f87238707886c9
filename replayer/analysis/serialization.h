#pragma once

#include <algorithm>

#include "base/sandbox/child_result.h"
#include "replayer/analysis/divergence.h"
#include "replayer/analysis/samples/origin.h"

// Serializes the values of the analyses, so that a child process can return them and its parent can
// validate them. Captures store Failed, Origin and Recomputation in this form (see
// model_findings.h), so their keys and the numbers of their enumerators must stay readable.
namespace torchrepro {

inline void to_json(nlohmann::json& /*out*/, const Passed& /*passed*/) {}
inline void from_json(const nlohmann::json& /*in*/, Passed& /*passed*/) {}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueSummary, valid_count, distinct_valid, smallest_valid,
                                   largest_valid, distinct_bad, smallest_bad, largest_bad,
                                   counted_up)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BadElement, operand, value, position, count, summary)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NonFinite, source, value, tensor, position, count, operands,
                                   spread_by, made_from)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueRange, tensor, least, most, nans)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StrayAccess, kind, line, program, tensor, element, distance,
                                   overflow, overflow_line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SuspectElement, tensor, position, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelFault, evidence, is_examined, values, access, suspect,
                                   programs_checked, not_checked)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Failed, op, message, bad_element, certainty,
                                                may_crash, non_finite, unnoticed, error_kind, fault)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inconclusive, reason, op, detail, reached_end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Replay, outcome, device_type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin::Lookup, op, position)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Origin, lookup, kind, produced_by, changed_by, row,
                                                position, field, loader, batch, edit_frame,
                                                unrecorded_write, samples, by_length, is_alone)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergence, op, position, on_device, on_cpu, repeated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recomputation, result, divergence)

// Throws InputError unless each index names an op of the capture. The child has run kernels on
// untrusted values, so its result is as untrusted as a file.
inline void require_ops_of(const Capture& capture, const std::vector<size_t>& ops) {
  if (std::ranges::any_of(ops, [&](size_t op) { return op >= capture.ops.size(); })) {
    throw InputError("the replay named an op that the capture does not have");
  }
}

inline void require_ops_of(const Capture& capture, const Replay& replay) {
  if (const auto* inconclusive = replay.inconclusive(); inconclusive != nullptr && inconclusive->op)
    require_ops_of(capture, std::vector{*inconclusive->op});
  const Failed* failure = replay.failure();
  if (failure == nullptr) return;
  if (failure->op) require_ops_of(capture, std::vector{*failure->op});
  if (failure->fault)
    throw InputError("the replay reported a fault that only a recording can show");
  if (failure->non_finite) require_ops_of(capture, failure->non_finite->spread_by);
}

}  // namespace torchrepro

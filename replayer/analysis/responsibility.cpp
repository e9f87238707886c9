#include "replayer/analysis/responsibility.h"

#include "replayer/analysis/verdict.h"

namespace torchrepro {

Responsibility assign_responsibility(const Failed& failure,
                                     const ResponsibilityEvidence& evidence) {
  if (failure.op && failure.bad_element) {
    if (evidence.recomputed == Recomputation::Result::kDiverged)
      return Responsibility::kInvalidValueFromDevice;
    return evidence.recomputed == Recomputation::Result::kUnknown
               ? Responsibility::kInvalidValueOfUnknownOrigin
               : Responsibility::kInvalidValueFromProgram;
  }
  if (evidence.fails_only_when_compiled || evidence.returns_wrong_values)
    return Responsibility::kPyTorch;
  if (failure.non_finite) return Responsibility::kNonFiniteResult;
  if (is_out_of_memory(failure.error_kind)) return Responsibility::kLackOfMemory;
  return is_torch_bug(failure) ? Responsibility::kPyTorch : Responsibility::kArgumentError;
}

}  // namespace torchrepro

#pragma once

#include "replayer/analysis/divergence.h"

// Decides whether a shrunk failure is a bug in PyTorch. `minimize` calls it for the bug report, so
// that users do not send their own mistakes to PyTorch's issue tracker. It runs no op.
namespace torchrepro {

enum class Responsibility : uint8_t {
  kPyTorch,
  kOwnKernel,  // A Triton kernel or a custom op faults.
  // An op was given an invalid value. These three differ in what produced the value.
  kInvalidValueFromProgram,
  kInvalidValueFromDevice,  // The CPU computes a valid value from the same inputs.
  kInvalidValueOfUnknownOrigin,
  kNonFiniteResult,  // A NaN or an inf alone is no sign of a bug, and nor is a lack of memory.
  kAutogradRule,
  kLackOfMemory,
  kArgumentError,  // The op rejects its arguments by its own checks.
};

struct ResponsibilityEvidence {
  // The result of computing the job's invalid value again on the CPU.
  Recomputation::Result recomputed = Recomputation::Result::kNotNeeded;
  bool fails_only_when_compiled = false;
  bool returns_wrong_values = false;  // The op raises no error, and its result is wrong.
};

Responsibility assign_responsibility(const Failed& failure, const ResponsibilityEvidence& evidence);

}  // namespace torchrepro

#pragma once

#include "formats/trace.h"

// The ways in which ops are known to make a NaN or an inf from finite inputs. The NaN analysis uses
// them to choose its advice, and to recognise ops that take masks of -inf.
namespace torchrepro::ops {

enum class Hazard : uint8_t {
  kNone,
  kMaskedRow,         // A softmax over nothing but -inf.
  kTargetTooLong,     // CTC finds no alignment.
  kAllLabelsIgnored,  // The mean of a loss over no label.
  kNotPositive,       // A logarithm or a root.
  kOutsideUnitRange,  // The inverse of a sine, a cosine or a hyperbolic tangent.
  kOverflow,          // An exponential.
  kZeroDivisor,
  kPowerOfZero,
  kEmptyInput,  // A mean.
};

Hazard hazard_of(const Operator& op);

// For the op that checks the status of a factorization: whether a status above 0 says that the
// matrix is singular or not positive-definite. For other functions it says that they did not
// converge.
bool reports_singular_matrix(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops

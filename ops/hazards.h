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
  kEmptyInput,  // A mean.
};

Hazard hazard_of(const Operator& op);

}  // namespace torchrepro::ops

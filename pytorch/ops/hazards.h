#pragma once

#include "formats/trace.h"

// The table of the ways in which ops produce a NaN or an inf from valid-looking inputs. The NaN
// analysis uses it to choose its advice, and to recognise ops that take masks of -inf. The table is
// constant, so any thread may read it.
namespace torchrepro::ops {

enum class Hazard : uint8_t {
  kNone,
  kMaskedRow,         // A softmax over a row in which every element is -inf.
  kTargetTooLong,     // A CTC target that is too long for any alignment.
  kAllLabelsIgnored,  // The mean of a loss in which every label is ignored.
  kNotPositive,       // A logarithm or a root of a number that is not positive.
  kOutsideUnitRange,  // acos, asin or atanh outside its domain.
  kOverflow,          // An exponential of a large number.
  kZeroDivisor,
  kPowerOfZero,
  kEmptyInput,  // The mean of an empty tensor.
};

Hazard hazard_of(const Operator& op);

// Returns the divisor of an op with the hazard kZeroDivisor, or the labels of an op with the hazard
// kAllLabelsIgnored.
View divisor_or_labels(const Capture& capture, const Op& op);

// Returns true if the op multiplies by the number 0, whatever its input holds.
bool multiplies_by_zero(const Capture& capture, const Op& op);

// `op` checks the status of a factorization. Returns true if a status above 0 means that the matrix
// is singular or not positive-definite, and false if it means that the function did not converge.
bool reports_singular_matrix(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops

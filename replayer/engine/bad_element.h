#pragma once

#include <optional>
#include <variant>

#include "formats/view.h"

// A bad element is an element of a checked operand that breaks the operand's rule in
// pytorch/ops/checks.cpp, such as a label that is out of range. The interpreter fills in these
// plain values in a child process, and the analyses and reports read them.
namespace torchrepro {

using Number = std::variant<int64_t, double>;

inline double as_real(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

// Summarizes all the values of an operand that holds labels or indices. The advice is chosen from
// this summary.
struct ValueSummary {
  int64_t valid_count = 0;     // Leaves out the value that the op ignores, such as ignore_index.
  int64_t distinct_valid = 0;  // The number of different valid values.
  int64_t smallest_valid = 0;
  int64_t largest_valid = 0;
  int64_t distinct_bad = 0;
  int64_t smallest_bad = 0;
  int64_t largest_bad = 0;
  // Counts the elements just before the first bad element that rise to it in steps of 1, as
  // position ids do, along the dimension where this count is largest. A dimension counts only if
  // all its rows start near 0, and if the sequence does not restart after the bad element as months
  // or hours would.
  int64_t counted_up = 0;
};

// Describes the first bad element of an operand, in row-major order.
struct BadElement {
  size_t operand = 0;  // An index into ops::checked_operands.
  Number value;
  Shape position;
  // `count` and `summary` are absent if only the operand's extremes were saved.
  std::optional<int64_t> count;  // The number of bad elements in the operand.
  std::optional<ValueSummary> summary;
};

}  // namespace torchrepro

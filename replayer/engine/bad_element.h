#pragma once

#include <optional>
#include <variant>

#include "formats/view.h"

// What the interpreter reports of an operand that breaks a rule of pytorch/ops/checks.cpp, as plain
// values.
namespace torchrepro {

using Number = std::variant<int64_t, double>;

inline double as_real(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

// What else an operand of labels or indices holds. The advice is chosen from it.
struct ValueSummary {
  int64_t valid_count = 0;  // Without the value that the op is told to ignore.
  int64_t distinct_valid = 0;
  int64_t smallest_valid = 0;
  int64_t largest_valid = 0;
  int64_t distinct_bad = 0;
  int64_t smallest_bad = 0;
  int64_t largest_bad = 0;
  // The longest run of consecutive integers, along one dimension, that leads up to the first bad
  // one.
  // How many elements along a dimension count up by one to the first bad one. It is 0 unless all
  // lines start near 0 and the count does not start again, as one of months or hours would.
  int64_t counted_up = 0;
};

// The first element that breaks the rule.
struct BadElement {
  size_t operand = 0;  // An index into ops::checked_operands.
  Number value;
  Shape position;
  // These two are absent if only the operand's extremes were saved.
  std::optional<int64_t> count;  // Of all bad elements.
  std::optional<ValueSummary> summary;
};

}  // namespace torchrepro

#include "replayer/analysis/bad_element_text.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"

namespace torchrepro {

std::string to_string(const Number& number) {
  if (const auto* whole = std::get_if<int64_t>(&number)) return std::to_string(*whole);
  const double real = std::get<double>(number);
  if (std::isnan(real)) return "nan";
  const auto narrow = static_cast<float>(real);
  return narrow == real ? fmt::format("{}", narrow) : fmt::format("{}", real);
}

std::string valid_values(const ops::CheckedOperand& operand) {
  using ops::Rule;
  switch (operand.check->rule) {
    case Rule::kProbability: return "0 to 1";
    case Rule::kNonNegative: return "0 or more";
    case Rule::kDistribution: return "finite, 0 or more, and not all 0 in a row";
    case Rule::kNonZero: return "anything but 0";
    case Rule::kZero: return "0";
    case Rule::kOffsets:
      return fmt::format(
          "0 to {}{}, and never decrease", operand.limit.value_or(0),
          operand.multiple > 1 ? fmt::format(" in steps of {}", operand.multiple) : "");
    case Rule::kMask:
      if (operand.repeats > 1) {
        return fmt::format("true in at most {}: each is broadcast to {} of the source's {}",
                           count_of(operand.limit.value_or(0) / operand.repeats, "place"),
                           operand.repeats, count_of(operand.limit.value_or(0), "element"));
      }
      return fmt::format("true for at most the {} of the source",
                         count_of(operand.limit.value_or(0), "element"));
    case Rule::kTotal: return fmt::format("those that add up to {}", operand.limit.value_or(0));
    default: break;
  }
  if (!operand.limit) return "0 or more";
  if (*operand.limit == 0) return "none";
  const int64_t lowest = operand.check->rule == Rule::kIndex ? 0 : -*operand.limit;
  const bool exempt_outside =
      operand.exempt && (*operand.exempt < 0 || operand.exempt >= operand.limit);
  return fmt::format("{} to {}{}", lowest, *operand.limit - 1,
                     exempt_outside ? fmt::format(", or {}", *operand.exempt) : "");
}

std::string bad_element_message(const ops::CheckedOperand& operand, const BadElement& bad_element) {
  return fmt::format("'{}' of {} holds {}; valid values are {}", operand.check->operand,
                     operand.check->op, to_string(bad_element.value), valid_values(operand));
}

}  // namespace torchrepro

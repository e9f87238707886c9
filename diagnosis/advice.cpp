#include "diagnosis/advice.h"

#include <fmt/format.h>

#include <cmath>

namespace torchrepro {
namespace {

using ops::Role;

std::string for_label(int64_t value, const ops::CheckedOperand& operand) {
  const int64_t limit = operand.limit.value_or(0);
  if (value < 0 || (value == 255 && limit < 255)) {
    const std::string meaning = value == 255 ? "marks pixels to ignore" : "means \"ignore\"";
    if (operand.exempt) {
      return fmt::format("If {} {}, pass ignore_index={} to the loss.", value, meaning, value);
    }
    return fmt::format("If {} {}, filter those out before this op.", value, meaning);
  }
  if (value == limit) {
    return fmt::format(
        "If your labels run from 1 to {}, subtract 1. If there are {} classes, widen the last "
        "layer.",
        limit, limit + 1);
  }
  return fmt::format("Check how labels are encoded, or give the last layer at least {} outputs.",
                     value + 1);
}

std::string for_token(int64_t value, int64_t limit) {
  if (value < 0)
    return "An embedding takes no negative id. Replace padding and ignore markers by a real id "
           "first.";
  return fmt::format(
      "If these are tokens, one was probably added to the vocabulary: give the table at least {} "
      "rows "
      "(in transformers, model.resize_token_embeddings). If they are positions, cut sequences to "
      "{}.",
      value + 1, limit);
}

std::string for_probability(const ops::CheckedOperand& operand, double value) {
  if (std::isnan(value))
    return "A NaN was made before this op. Look for a 0/0, a log(0) or a row that is masked out "
           "entirely.";
  if (operand.check->rule == ops::Rule::kDistribution) {
    return value == 0 ? "Every choice in this row has been ruled out. Leave at least one."
                      : "Pass probabilities, not logits: apply softmax first.";
  }
  if (operand.check->operand == "target") {
    return "Scale the targets to 0 to 1, and leave out any that mean \"ignore\": a weight of 0 "
           "does not exempt them.";
  }
  return "If these are logits, apply a sigmoid first, or use the loss that takes logits.";
}

std::string for_dtype(const Capture& capture, const Op& op) {
  for (const auto* check : ops::checks_of(operator_of(capture, op))) {
    const auto* view = find_argument(capture, op, check->operand)->as<View>();
    if (view != nullptr && check->bound.kind != ops::Bound::Kind::kNone &&
        check->rule != ops::Rule::kMask && info(view->dtype).kind != NumberKind::kInteger) {
      return fmt::format("'{}' is {}, and must be int64. Convert it with .long().", check->operand,
                         info(view->dtype).name);
    }
  }
  return "";
}

}  // namespace

std::string advise(const Capture& capture, const Failed& failure) {
  if (!failure.op) return "Replay with --mode blocking to find the op.";
  const auto operand = operand_of(capture, failure);
  if (!operand || !failure.offence) return for_dtype(capture, capture.ops[*failure.op]);
  const Number& number = failure.offence->value;
  const double real = std::visit([](auto value) { return static_cast<double>(value); }, number);
  const auto* whole = std::get_if<int64_t>(&number);
  if (whole != nullptr && (*whole == INT64_MIN || *whole == INT64_MAX)) {
    return "This is what a NaN or an inf becomes as an integer. Look at the floats that it was "
           "made from.";
  }
  switch (operand->check->role) {
    case Role::kLabel: return whole != nullptr ? for_label(*whole, *operand) : "";
    case Role::kToken: return whole != nullptr ? for_token(*whole, operand->limit.value_or(0)) : "";
    case Role::kProbability: return for_probability(*operand, real);
    case Role::kIndex:
      return real < 0 ? "If negative values mark padding, clamp them to 0 and mask the result."
                      : "The index and the tensor that it selects from disagree on a size. Check "
                        "where each gets it.";
    case Role::kCount:
      return "A count cannot be negative. Check the data that it is computed from, or clamp it at "
             "0.";
    case Role::kValue:
      return operand->check->rule == ops::Rule::kNonNegative
                 ? "If this value is learned, learn its logarithm or pass it through softplus."
                 : "";
  }
  return "";
}

}  // namespace torchrepro

#include "replayer/engine/operand_checker.h"

#include <algorithm>

#include "replayer/engine/rules.h"

namespace torchrepro::replayer {

void OperandChecker::load_extreme(const Op& op, const Extremes& extremes) {
  const View& view = extremes.view;
  if (is_known(memory_.certainty(view))) return;
  const auto values = host_tensor(extremes.values, view.dtype, {2});
  for (const auto& operand : ops::checked_operands(capture_, op)) {
    if (operand.view != view || !ops::is_range(operand.check->rule) || operand.only_row) continue;
    const auto bad = bad_indices(operand, values, 1);
    // If both extremes are valid, so is the whole operand. But an extreme that is the exempt value
    // says nothing about the other elements.
    const bool hides = operand.exempt && values.eq(*operand.exempt).any().item<bool>();
    if (bad.empty() && hides) continue;
    memory_.fill(view, ops::valid_value(operand.check->rule), Certainty::kPlaceholder);
    from_extremes_.push_back(view);
    if (bad.empty()) continue;
    element_at(view, bad[0] == 0 ? extremes.smallest_at : extremes.largest_at)
        .copy_(values[bad[0]]);
  }
}

void OperandChecker::repair(const ops::CheckedOperand& operand) {
  memory_.fill(operand.view, ops::valid_value(operand.check->rule), Certainty::kPlaceholder);
  if (operand.check->reaches_limit && element_count(operand.view.sizes) > 0) {
    element_at(operand.view, element_count(operand.view.sizes) - 1)
        .fill_(operand.limit.value_or(0));
  }
}

at::Tensor OperandChecker::element_at(const View& view, int64_t index) {
  auto element = memory_.tensor(view);
  for (const int64_t at : unravel(index, view.sizes)) element = element[at];
  return element;
}

void OperandChecker::load_extremes(const Op& op) {
  from_extremes_.clear();
  for (const auto& extremes : op.extremes) load_extreme(op, extremes);
}

Certainty OperandChecker::certainty(const ops::CheckedOperand& operand) const {
  return std::ranges::count(from_extremes_, operand.view) > 0 ? Certainty::kExact
                                                              : memory_.certainty(operand.view);
}

std::optional<BadElement> OperandChecker::first_bad_element(const ops::CheckedOperand& operand,
                                                            size_t index) {
  const auto values = memory_.tensor(operand.view).cpu();
  const auto bad = bad_elements_in(operand, values);
  const auto count = bad.count_nonzero().item<int64_t>();
  if (count == 0) return std::nullopt;
  const auto first = bad.flatten().to(at::kByte).argmax().item<int64_t>();
  BadElement found{index, number_at(values, first), unravel(first, operand.view.sizes)};
  if (std::ranges::count(from_extremes_, operand.view) > 0) return found;
  found.count = count;
  if (is_discrete(operand.view.dtype) && ops::is_range(operand.check->rule))
    found.summary = summarize(operand, values, bad, found.position);
  return found;
}

}  // namespace torchrepro::replayer

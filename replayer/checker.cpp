#include "replayer/checker.h"

#include <algorithm>

#include "replayer/offence.h"

namespace torchrepro::replayer {

void Checker::plant(const Op& op, const Extremes& extremes) {
  const View& view = extremes.view;
  if (is_known(memory_.certainty(view))) return;
  const auto values = host_tensor(extremes.values, view.dtype, {2});
  for (const auto& operand : ops::checked_operands(capture_, op)) {
    if (operand.view != view || !ops::is_range(operand.check->rule)) continue;
    const auto bad = offending_indices(operand, values, 1);
    // Valid extremes clear the whole operand, unless one is the exempt value, which hides others.
    const bool hides = operand.exempt && values.eq(*operand.exempt).any().item<bool>();
    if (bad.empty() && hides) continue;
    memory_.fill(view, ops::valid_value(operand.check->rule), Certainty::kStandIn);
    planted_.push_back(view);
    if (bad.empty()) continue;
    element_at(view, bad[0] == 0 ? extremes.smallest_at : extremes.largest_at)
        .copy_(values[bad[0]]);
  }
}

void Checker::repair(const ops::CheckedOperand& operand) {
  memory_.fill(operand.view, ops::valid_value(operand.check->rule), Certainty::kStandIn);
  if (operand.check->reaches_limit && element_count(operand.view.sizes) > 0) {
    element_at(operand.view, element_count(operand.view.sizes) - 1)
        .fill_(operand.limit.value_or(0));
  }
}

at::Tensor Checker::element_at(const View& view, int64_t index) {
  auto element = memory_.tensor(view);
  for (const int64_t at : unravel(index, view.sizes)) element = element[at];
  return element;
}

void Checker::plant_extremes(const Op& op) {
  planted_.clear();
  for (const auto& extremes : op.extremes) plant(op, extremes);
}

Certainty Checker::certainty(const ops::CheckedOperand& operand) const {
  return std::ranges::count(planted_, operand.view) > 0 ? Certainty::kExact
                                                        : memory_.certainty(operand.view);
}

std::optional<Offence> Checker::first_offence(const ops::CheckedOperand& operand, size_t index) {
  const auto values = memory_.tensor(operand.view).cpu();
  const auto bad = offending(operand, values).flatten();
  const auto count = bad.count_nonzero().item<int64_t>();
  if (count == 0) return std::nullopt;
  const auto first = bad.to(at::kByte).argmax().item<int64_t>();
  const bool planted = std::ranges::count(planted_, operand.view) > 0;
  return Offence{index, number_at(values, first), unravel(first, operand.view.sizes),
                 planted ? std::nullopt : std::optional(count)};
}

}  // namespace torchrepro::replayer

#pragma once

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/memory.h"

namespace torchrepro::replayer {

// Applies the rules of pytorch/ops/checks.cpp to the checked operands in a replay's Memory. Each
// Interpreter owns one OperandChecker, and calls it before each op runs.
class OperandChecker {
 public:
  OperandChecker(const Capture& capture, Memory& memory) : capture_(capture), memory_(memory) {}

  // Rebuilds each operand of which only the smallest and largest elements were saved. It fills the
  // operand with valid values, and puts a bad extreme at its real position. Call it for each op in
  // trace order.
  void load_extremes(const Op& op);

  // An operand that was rebuilt from its extremes counts as exact, since the extremes decide its
  // rule.
  [[nodiscard]] Certainty certainty(const ops::CheckedOperand& operand) const;

  // Returns nullopt if the operand obeys its rule. `index` is the operand's index in
  // ops::checked_operands.
  std::optional<BadElement> first_bad_element(const ops::CheckedOperand& operand, size_t index);

  // Fills the operand with valid placeholder values.
  void repair(const ops::CheckedOperand& operand);

 private:
  void load_extreme(const Op& op, const Extremes& extremes);
  at::Tensor element_at(const View& view, int64_t index);

  const Capture& capture_;
  Memory& memory_;
  // Lists the operands of the current op that were rebuilt from their extremes.
  std::vector<View> from_extremes_;
};

}  // namespace torchrepro::replayer

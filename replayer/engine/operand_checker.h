#pragma once

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"
#include "replayer/engine/memory.h"

namespace torchrepro::replayer {

// Applies the rules of pytorch/ops/checks.cpp to the operands that a replay has in memory. It
// belongs to an interpreter, which calls it for each op before that runs.
class OperandChecker {
 public:
  OperandChecker(const Capture& capture, Memory& memory) : capture_(capture), memory_(memory) {}

  // Fills each operand of which only the extremes were saved with valid values, and puts a bad
  // extreme at its real position. Call it for each op in turn.
  void load_extremes(const Op& op);

  [[nodiscard]] Certainty certainty(const ops::CheckedOperand& operand) const;

  // `index` is the operand's place in ops::checked_operands.
  std::optional<BadElement> first_bad_element(const ops::CheckedOperand& operand, size_t index);

  // Fills the operand with valid values.
  void repair(const ops::CheckedOperand& operand);

 private:
  void load_extreme(const Op& op, const Extremes& extremes);
  at::Tensor element_at(const View& view, int64_t index);

  const Capture& capture_;
  Memory& memory_;
  std::vector<View> from_extremes_;
};

}  // namespace torchrepro::replayer

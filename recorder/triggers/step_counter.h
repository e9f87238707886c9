#pragma once

#include <cstdint>
#include <unordered_map>

#include "formats/kinds.h"

namespace torchrepro::recorder {

// Decides where one training step ends and the next begins. A step is a backward pass, or several
// accumulated passes, and all the optimizers that follow. Examples are Muon and AdamW together, one
// call for each parameter group, and one call for each parameter inside the backward pass.
//
// An optimizer does not say whether it is the last of its step, so the counter learns that from
// earlier steps. Until the counter knows, a step ends at the next op outside an optimizer. Each
// non-const function returns true if the step ends at that moment. The Recording calls them under
// the recording's lock.
class StepCounter {
 public:
  // Identifies an optimizer together with the weights that it updates.
  using OptimizerKey = uint64_t;

  // `builds_graph` says that autograd keeps a node for the op.
  bool ends_before_op(Phase phase, bool builds_graph) {
    return stage_ != Stage::kComputing && phase != Phase::kOptimizer &&
           ends_before_op_after_update(phase, builds_graph);
  }
  bool ends_before_optimizer(OptimizerKey key);
  bool ends_after_optimizer(OptimizerKey key, bool inside_backward);

  // Begins a new step whatever comes next, as a new batch does.
  bool begin_next_step();

  // Ends the step if an optimizer has run and no other optimizer is known to follow.
  bool ends_unless_more_follow();

  // Returns whether an optimizer that runs next belongs to the step that has already been counted.
  [[nodiscard]] bool is_past_end() const { return stage_ == Stage::kEnded; }

 private:
  enum class Stage : uint8_t {
    kComputing,  // No optimizer of this step has finished.
    kUpdating,   // An optimizer has finished, and others may follow.
    kEnded,      // The step is counted, and the next step has had no batch and no backward op.
  };
  enum class Position : uint8_t { kUnknown, kLast, kFollowed };

  struct Optimizer {
    uint64_t ran_in = 0;  // The value of `round_` when the optimizer last finished.
    Position position = Position::kUnknown;
  };

  bool ends_before_op_after_update(Phase phase, bool builds_graph);

  std::unordered_map<OptimizerKey, Optimizer> optimizers_;
  OptimizerKey latest_ = 0;
  uint64_t round_ = 1;  // Grows with each step that begins.
  Stage stage_ = Stage::kComputing;
  bool latest_ran_inside_backward_ = false;
};

}  // namespace torchrepro::recorder

#include "recorder/triggers/step_counter.h"

#include <cstddef>
#include <utility>

namespace torchrepro::recorder {
namespace {

// Bounds the table, since a job may make a new optimizer for each sample.
constexpr std::size_t kMostOptimizers = 1 << 16;

}  // namespace

bool StepCounter::begin_next_step() {
  if (stage_ == Stage::kComputing) return false;
  Position& position = optimizers_[latest_].position;
  if (position == Position::kUnknown) position = Position::kLast;
  if (optimizers_.size() > kMostOptimizers) optimizers_.clear();
  ++round_;
  return std::exchange(stage_, Stage::kComputing) == Stage::kUpdating;
}

bool StepCounter::ends_unless_more_follow() {
  if (stage_ != Stage::kUpdating || optimizers_[latest_].position == Position::kFollowed)
    return false;
  stage_ = Stage::kEnded;
  return true;
}

bool StepCounter::ends_before_op_after_update(Phase phase, bool builds_graph) {
  if (phase == Phase::kBackward) {
    const bool is_same_pass = stage_ == Stage::kUpdating && latest_ran_inside_backward_;
    return !is_same_pass && begin_next_step();
  }
  // Ops that build no graph, such as gradient clipping, may lie between two optimizers. A few ops
  // that build a graph may too, so only a backward pass proves that an optimizer is the next
  // step's.
  if (!builds_graph) return ends_unless_more_follow();
  return std::exchange(stage_, Stage::kEnded) == Stage::kUpdating;
}

bool StepCounter::ends_before_optimizer(OptimizerKey key) {
  // A job that sets its gradients by hand shows its next step only by updating the weights again.
  return stage_ != Stage::kComputing && optimizers_[key].ran_in == round_ && begin_next_step();
}

bool StepCounter::ends_after_optimizer(OptimizerKey key, bool inside_backward) {
  if (stage_ != Stage::kComputing) optimizers_[latest_].position = Position::kFollowed;
  Optimizer& optimizer = optimizers_[key];
  optimizer.ran_in = round_;
  latest_ = key;
  latest_ran_inside_backward_ = inside_backward;
  if (stage_ == Stage::kEnded) return false;
  const bool ends = !inside_backward && optimizer.position == Position::kLast;
  stage_ = ends ? Stage::kEnded : Stage::kUpdating;
  return ends;
}

}  // namespace torchrepro::recorder

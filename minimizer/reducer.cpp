#include "minimizer/reducer.h"

#include <algorithm>
#include <cmath>

#include "analysis/bad_element_text.h"
#include "base/text.h"
#include "ops/shapes.h"

namespace torchrepro::minimizer {

namespace {

// Zeros make NaNs of their own: an overflow must not turn into a division by zero.
bool same_kind_of_operands(const NonFinite& left, const NonFinite& right) {
  const auto kind = [](const auto& operand) {
    return std::pair(operand.second == 0, std::isfinite(operand.second));
  };
  return std::ranges::equal(left.operands, right.operands, {}, kind, kind);
}

}  // namespace

bool same_failure(const Capture& capture, const Failed& failure, const Capture& other_capture,
                  const Failed& other) {
  if (!same_but_for_numbers(failure.message, other.message)) return false;
  if (!failure.op || !other.op) return failure.op == other.op;
  const auto name = [](const Capture& of, size_t op) {
    return full_name(operator_of(of, of.ops[op]));
  };
  if (name(capture, *failure.op) != name(other_capture, *other.op)) return false;
  if (failure.non_finite && other.non_finite)
    return same_kind_of_operands(*failure.non_finite, *other.non_finite);
  const auto operand = operand_of(capture, failure);
  const auto other_operand = operand_of(other_capture, other);
  if (!operand || !other_operand || !failure.bad_element || !other.bad_element) {
    return operand.has_value() == other_operand.has_value();
  }
  // As text, so that a NaN equals a NaN.
  return operand->check == other_operand->check && operand->limit == other_operand->limit &&
         to_string(failure.bad_element->value) == to_string(other.bad_element->value);
}

Depth depth_for(Mode mode) { return mode == Mode::kCpu ? Depth::kKnown : Depth::kEverything; }

Reducer::Reducer(Capture capture, Failed failure, ReplayOptions options, Control control)
    : best_(std::move(capture)),
      failure_(std::move(failure)),
      options_(options),
      control_(std::move(control)) {
  options_.quiet = true;
}

ReplayOptions Reducer::options() const {
  ReplayOptions options = options_;
  const std::chrono::duration<double> left = control_.deadline - Clock::now();
  options.timeout = std::min(options.timeout, left.count());
  return options;
}

bool Reducer::stopped() const {
  return Clock::now() >= control_.deadline || control_.interrupted();
}

// A try on a device costs a process and a context. The CPU turns most bad shapes down for less.
bool Reducer::is_ill_formed(const Capture& candidate) const {
  ReplayOptions on_cpu = options();
  on_cpu.mode = Mode::kCpu;
  return !replay(candidate, on_cpu, Depth::kKnown).passed();
}

bool Reducer::attempt(Capture candidate) {
  const auto agrees = [](const Capture& of) { return ops::has_agreeing_shapes(of, of.ops.back()); };
  if (best_.ops.size() == 1 && agrees(best_) && !agrees(candidate)) return false;
  if (stopped() || (cpu_can_judge_ && is_ill_formed(candidate))) return false;
  ++tries_;
  const Replay result = replay(candidate, options(), depth_for(options_.mode));
  const Failed* found = result.failure();
  const bool same = found != nullptr &&
                    found->op.value_or(candidate.ops.size() - 1) == candidate.ops.size() - 1 &&
                    same_failure(best_, failure_, candidate, *found);
  if (same) {
    best_ = std::move(candidate);
    failure_ = *found;
    ++accepted_;
    if (options_.mode != Mode::kCpu && best_.ops.size() == 1 && !cpu_can_judge_) {
      cpu_can_judge_ = !is_ill_formed(best_);
    }
  }
  control_.on_try(*this);
  return same;
}

}  // namespace torchrepro::minimizer

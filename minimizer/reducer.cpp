#include "minimizer/reducer.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "base/text.h"
#include "minimizer/operands.h"
#include "minimizer/order.h"
#include "pytorch/ops/shapes.h"
#include "replayer/analysis/bad_element_text.h"

namespace torchrepro::minimizer {

namespace {

// Returns true if the same operands are zero, and the same operands are finite. Otherwise, filling
// a tensor with zeros could turn an overflow into a division by zero.
bool same_kind_of_operands(const NonFinite& left, const NonFinite& right) {
  const auto kind = [](const auto& operand) {
    return std::pair(operand.second == 0, std::isfinite(operand.second));
  };
  return std::ranges::equal(left.operands, right.operands, {}, kind, kind);
}

// Returns -1 for a negative offset, 1 for an offset past the end, and 0 for an offset that is only
// out of order. Returns 0 for an operand that holds no offsets.
int side_of(const ops::CheckedOperand& operand, const BadElement& bad) {
  if (operand.check->rule != ops::Rule::kOffsets) return 0;
  return as_real(bad.value) < 0 ? -1 : as_real(bad.value) > operand.limit ? 1 : 0;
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
  if (operand->check != other_operand->check) return false;
  if (ops::is_count(operand->check->rule))
    return side_of(*operand, *failure.bad_element) == side_of(*other_operand, *other.bad_element);
  // The values are compared as text, so that a NaN equals a NaN.
  return operand->limit == other_operand->limit &&
         to_string(failure.bad_element->value) == to_string(other.bad_element->value);
}

Depth depth_for(Mode mode) { return mode == Mode::kCpu ? Depth::kKnown : Depth::kEverything; }

Reducer::Reducer(Capture capture, Failed failure, ReplayOptions options, Control control,
                 Judge judge)
    : best_(std::move(capture)),
      failure_(std::move(failure)),
      options_(options),
      control_(std::move(control)),
      judge_(std::move(judge)) {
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

// A try on a device costs a process and a context. A CPU replay rejects most bad shapes for less.
bool Reducer::is_ill_formed(const Capture& candidate) const {
  ReplayOptions on_cpu = options();
  on_cpu.mode = Mode::kCpu;
  return !replay(candidate, on_cpu, Depth::kKnown).passed();
}

std::optional<Failed> Reducer::failure_in_replay(const Capture& candidate,
                                                 const ReplayOptions& options,
                                                 bool message_may_change) const {
  const Replay result = replay(candidate, options, depth_for(options_.mode));
  const Failed* found = result.failure();
  if (found == nullptr || found->op.value_or(candidate.ops.size() - 1) != candidate.ops.size() - 1)
    return std::nullopt;
  Failed wanted = failure_;
  if (message_may_change) wanted.message = found->message;
  return same_failure(best_, wanted, candidate, *found) ? std::optional(*found) : std::nullopt;
}

bool Reducer::replace_best(Capture candidate, bool message_may_change) {
  ++tries_;
  const auto found = failure_in_replay(candidate, options_, message_may_change);
  if (!found) return false;
  best_ = std::move(candidate);
  failure_ = *found;
  return true;
}

bool Reducer::attempt(Capture candidate) {
  // The first candidate to be accepted need not be smaller, because the order is defined only on
  // cases that have been cut out.
  if (accepted_ > 0 && !is_smaller(candidate, best_)) return false;
  const auto agrees = [](const Capture& of) { return ops::has_agreeing_shapes(of, of.ops.back()); };
  if (best_.ops.size() == 1 && agrees(best_) && !agrees(candidate)) return false;
  if (stopped() || (cpu_can_judge_ && is_ill_formed(candidate))) return false;
  ++tries_;
  const auto found = judge_ ? judge_(candidate, options())
                            : failure_in_replay(candidate, options(), /*message_may_change=*/false);
  if (found) {
    best_ = std::move(candidate);
    failure_ = *found;
    ++accepted_;
    debug_log("try {} still fails: {} ops, {} elements", tries_, best_.ops.size(),
              count_elements(best_));
    if (options_.mode != Mode::kCpu && best_.ops.size() == 1 && !cpu_can_judge_) {
      cpu_can_judge_ = !is_ill_formed(best_);
    }
  }
  control_.on_try(*this);
  return found.has_value();
}

}  // namespace torchrepro::minimizer

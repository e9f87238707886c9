#include "replayer/analysis/nan/first_nan.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "pytorch/device/cuda.h"
#include "pytorch/ops/hazards.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/analysis/nan/first_maker.h"
#include "replayer/analysis/nan/propagation.h"
#include "replayer/analysis/samples/bad_tensor.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {
namespace {

using analysis::Element;
using analysis::NanPropagation;
using Reason = Inconclusive::Reason;
using Source = NonFinite::Source;

// One op that passed the NaN or inf on, with the output element and the input element that caused
// it.
struct Link {
  size_t op;
  Element output;
  Element input;
};

bool has_non_finite_constant(const Op& op) {
  return std::ranges::any_of(op.arguments, [](const Value& value) {
    return value.as<double>() != nullptr && !std::isfinite(*value.as<double>());
  });
}

size_t index_among(const std::vector<View>& views, const View& view) {
  return std::ranges::find(views, view) - views.begin();
}

class FirstNanSearch {
 public:
  FirstNanSearch(const Capture& capture, NanPropagation& propagation)
      : capture_(capture), propagation_(propagation) {}

  Outcome trace(size_t reader, Element element) {
    for (auto writer = writer_of(reader, element); writer; writer = writer_of(reader, element)) {
      const auto& [index, output] = *writer;
      const Op& op = capture_.ops[index];
      const auto& name = operator_of(capture_, op).name;
      const auto cause = propagation_.cause_of(index, output);
      if (const auto* input = std::get_if<Element>(&cause)) {
        debug_log("op {}, {}, passed the {} on from one of its inputs", index, name,
                  to_string(output.value));
        links_.push_back({index, output, *input});
        reader = index;
        element = *input;
        continue;
      }
      switch (std::get<NanPropagation::End>(cause)) {
        case NanPropagation::End::kUnsaved:
          return Inconclusive{Reason::kNanFromUnsaved, index, to_string(output.value)};
        case NanPropagation::End::kNotRepeated:
          return Inconclusive{Reason::kNanNotRepeated, index, to_string(output.value),
                              /*reached_end=*/true};
        case NanPropagation::End::kProducedHere: break;
      }
      if (const Link* turn = turning_point(); turn != nullptr && has_non_finite_constant(op))
        return blame_turning_point(*turn);
      return produced_by(index, output,
                         ops::is_collective(name) ? Source::kReceived : Source::kMade);
    }
    return came_from_outside(element);
  }

 private:
  // Returns the last op before `reader` that computed the element, with the element as that op's
  // output. Returns nullopt if the element's value came from outside the recorded ops.
  [[nodiscard]] std::optional<std::pair<size_t, Element>> writer_of(size_t reader,
                                                                    const Element& element) const {
    const int64_t address = address_of(element.view, element.position);
    for (size_t index = reader; index-- > 0;) {
      if (propagation_.changed_from_outside(index + 1, element.view.storage)) break;
      const Op& op = capture_.ops[index];
      for (const View& view : writes_of(capture_, op)) {
        const auto position =
            view.storage == element.view.storage ? position_at(view, address) : std::nullopt;
        if (!position) continue;
        if (operator_of(capture_, op).effect == Effect::kAllocate) return std::nullopt;
        return std::pair(index, Element{view, *position, element.value});
      }
    }
    return std::nullopt;
  }

  // If the search has reached an inf, returns the link that turned this inf into a NaN. Otherwise
  // returns null.
  [[nodiscard]] const Link* turning_point() const {
    if (links_.empty() || std::isnan(links_.back().input.value)) return nullptr;
    const auto turn = std::find_if(links_.rbegin(), links_.rend(),
                                   [](const Link& link) { return std::isnan(link.output.value); });
    return turn != links_.rend() ? &*turn : nullptr;
  }

  Outcome came_from_outside(const Element& element) {
    if (const Link* turn = turning_point();
        turn != nullptr && element.value < 0 &&
        ops::hazard_of(operator_of(capture_, capture_.ops[turn->op])) == ops::Hazard::kMaskedRow) {
      return blame_turning_point(*turn);
    }
    // A copy between devices does not count as the first use, since the same job on the CPU would
    // have no such op.
    const auto first_use = std::find_if(links_.rbegin(), links_.rend(), [&](const Link& link) {
      const auto* move = ops::move_of(capture_, capture_.ops[link.op]);
      return move == nullptr || !move->whole_copy ||
             link.input.view.dtype != link.output.view.dtype ||
             capture_.storages[link.input.view.storage].device ==
                 capture_.storages[link.output.view.storage].device;
    });
    if (first_use == links_.rend()) return Inconclusive{Reason::kNanOlderThanTrace};
    const auto& [index, output, input] = *first_use;
    return failure(index, {Source::kAlreadyInInput, input.value,
                           index_among(reads_of(capture_, capture_.ops[index]), input.view),
                           input.position, propagation_.count_in_input(index, input)});
  }

  Failed blame_turning_point(const Link& turn) {
    Failed made = produced_by(turn.op, turn.output, Source::kMade);
    made.message += " from " + to_string(turn.input.value);
    made.non_finite->made_from = turn.input.value;
    return made;
  }

  Failed produced_by(size_t index, const Element& output, Source source) {
    const Op& op = capture_.ops[index];
    const size_t tensor = index_among(writes_of(capture_, op), output.view);
    NonFinite found{source, output.value, tensor, output.position,
                    propagation_.count_in_output(index, output)};
    if (operator_of(capture_, op).effect == Effect::kCompute) {
      found.operands = analysis::operands_at(capture_, op, propagation_.inputs_of(index),
                                             output.position, tensor);
    }
    return failure(index, std::move(found));
  }

  Failed failure(size_t index, NonFinite found) {
    for (auto link = links_.rbegin(); link != links_.rend(); ++link) {
      if (link->op > index) found.spread_by.push_back(link->op);
    }
    return {.op = index,
            .message = analysis::first_nan_message(capture_, capture_.ops[index], found),
            .certainty = propagation_.certainty_of(index),
            .non_finite = std::move(found)};
  }

  const Capture& capture_;
  NanPropagation& propagation_;
  std::vector<Link> links_;  // Ordered from the latest op to the earliest.
};

// Returns whether the ops behind this op read too many bytes to follow one element through them
// all.
bool is_large(const Capture& capture, size_t op) {
  constexpr int64_t kMostBytes = 16 << 20;
  int64_t bytes = 0;
  for (const size_t index : replayer::ancestry_of(capture, op)) {
    if (operator_of(capture, capture.ops[index]).effect != Effect::kView)
      for_each_read(capture, capture.ops[index],
                    [&](const View& view) { bytes += extent(view).size(); });
  }
  return bytes > kMostBytes;
}

// Traces from the first of `views` that holds a NaN or an inf. Returns nullopt if none is known to
// hold one.
std::optional<Replay> trace_in_child(const Capture& capture, size_t op,
                                     const std::vector<View>& views,
                                     const std::optional<Shape>& position,
                                     const ReplayOptions& options, replayer::Weights weights) {
  using Traced = std::pair<Replay, int64_t>;
  auto found = sandbox::result_of_child<Traced>(options.timeout, [&]() -> std::optional<Traced> {
    const auto target = replayer::enter_mode(capture, options);
    if (!target) return std::nullopt;
    const auto device = c10::DeviceTypeName(target->type(), /*lower_case=*/true);
    try {
      const auto maker = is_large(capture, op) ? analysis::find_first_maker(
                                                     capture, op, views, options, *target, weights)
                                               : std::nullopt;
      NanPropagation propagation(capture, maker ? maker->op : op, options, *target, weights);
      if (maker) propagation.run_last_op();
      std::optional<Element> element;
      for (const View& view : maker ? std::vector{maker->output} : views) {
        if (!element) element = propagation.element_of(view, maker ? std::nullopt : position);
      }
      if (!element) return std::nullopt;
      Outcome outcome =
          FirstNanSearch(capture, propagation).trace(maker ? maker->op + 1 : op, *element);
      // The value's way from the maker on has not been followed.
      if (auto* failure = std::get_if<Failed>(&outcome); failure != nullptr && maker)
        failure->non_finite->spread_by.clear();
      return Traced{{std::move(outcome), device}, propagation.ops_replayed()};
    } catch (const std::exception& error) {
      if (!replayer::is_lack_of_memory(error)) throw;
      return Traced{{Inconclusive{Reason::kOutOfMemory}, device}, 0};
    }
  });
  if (!found) return std::nullopt;
  require_ops_of(capture, found->first);
  found->first.ops_replayed = found->second;
  return found->first;
}

// Tries the saved weights first, because most NaNs arise in the last step and then no earlier step
// has to run.
std::optional<Replay> trace(const Capture& capture, size_t op, const std::vector<View>& views,
                            const std::optional<Shape>& position, const ReplayOptions& options) {
  if (options.mode != Mode::kCpu) device::cuda::load_torch_kernels();
  auto found = trace_in_child(capture, op, views, position, options, replayer::Weights::kAsSaved);
  if (!found || found->failure() != nullptr) return found;
  return trace_in_child(capture, op, views, position, options, replayer::Weights::kAsTrained);
}

// Blames a bad label or index instead, if the op that produced the NaN was given one that its
// kernel does not check.
Replay blamed_on_bad_operand(const Capture& capture, const Replay& first_nan,
                             const ReplayOptions& options) {
  const Failed* failure = first_nan.failure();
  if (failure == nullptr || ops::checked_operands(capture, capture.ops[*failure->op]).empty())
    return first_nan;
  Replay checked = replay(capture, options.in_mode(Mode::kCpu), Depth::kDataMovementOnly);
  const Failed* bad = checked.failure();
  return bad != nullptr && bad->bad_element && bad->op == failure->op ? checked : first_nan;
}

// Runs the op of a stored finding on its saved inputs. The finding is the outcome if the bad value
// is there again.
Replay repeat_stored(const Capture& capture, const Failed& stored, const ReplayOptions& options) {
  if (options.mode != Mode::kCpu) device::cuda::load_torch_kernels();
  const auto bad = analysis::bad_tensor_of(capture, stored);
  const auto value = to_string(stored.non_finite->value);
  const Inconclusive unsaved{Reason::kNanFromUnsaved, stored.op, value};
  if (!bad) return {unsaved};
  auto found = sandbox::result_of_child<Replay>(options.timeout, [&]() -> Replay {
    const auto target = replayer::enter_mode(capture, options);
    if (!target) return {Inconclusive{Reason::kNoGpu}};
    const auto device = c10::DeviceTypeName(target->type(), /*lower_case=*/true);
    replayer::Observer no_observer;
    replayer::Interpreter interpreter(capture, options, Depth::kKnown, *target, no_observer);
    replay_to(*bad, interpreter);
    if (!is_known(interpreter.memory().certainty(bad->view))) return {unsaved, device};
    if (bad->bad_elements_in(interpreter.memory().tensor(bad->view)).any().item<bool>())
      return {stored, device};
    return {Inconclusive{Reason::kNanNotRepeated, stored.op, value, /*reached_end=*/true}, device};
  });
  if (!found) return {unsaved};
  require_ops_of(capture, *found);
  found->ops_replayed = 1;
  return *found;
}

// DDP reduces the gradients of the first layers last, and a NaN from the backward pass is in those.
std::optional<size_t> last_reduction_before(const Capture& capture, size_t op) {
  for (size_t index = op; index-- > 0;) {
    if (capture.ops[index].step != capture.ops[op].step) break;
    if (capture.ops[index].phase == Phase::kBackward &&
        ops::is_collective(operator_of(capture, capture.ops[index]).name))
      return index;
  }
  return std::nullopt;
}

std::optional<Replay> trace_check(const Capture& capture, const ReplayOptions& options) {
  const auto nan_check = find_nan_check(capture);
  if (!nan_check) return std::nullopt;
  const auto trace_inputs_of = [&](size_t op) {
    return trace(capture, op, possible_reads_of(capture, capture.ops[op]), std::nullopt, options);
  };
  auto found = trace_inputs_of(*nan_check);
  // The value may be lost on its way through a collective. A bad value that this rank has sent into
  // the collective is evidence enough.
  if (const auto reduction = last_reduction_before(capture, *nan_check);
      reduction && (!found || found->failure() == nullptr)) {
    if (auto sent = trace_inputs_of(*reduction); sent && sent->failure() != nullptr)
      found = std::move(sent);
  }
  return found ? std::optional(blamed_on_bad_operand(capture, *found, options)) : std::nullopt;
}

}  // namespace

Replay trace_nan_check(const Capture& capture, const ReplayOptions& options) {
  return trace_check(capture, options).value_or(Replay{Inconclusive{Reason::kNonFiniteNotSaved}});
}

std::optional<Failed> find_first_nan(const Capture& capture, size_t op, const View& view,
                                     const Shape& position, const ReplayOptions& options) {
  const auto found = trace(capture, op, {view}, position, options);
  return found && found->failure() != nullptr ? std::optional(*found->failure()) : std::nullopt;
}

std::optional<size_t> find_nan_check(const Capture& capture) {
  for (size_t index = capture.ops.size(); index-- > 0;) {
    const Op& op = capture.ops[index];
    if (operator_of(capture, op).name == ops::kNanCheck && !reads_of(capture, op).empty())
      return index;
  }
  return std::nullopt;
}

Replay replay_to_cause(const Capture& capture, const ReplayOptions& options) {
  if (const auto stored = stored_first_nan(capture))
    return repeat_stored(capture, *stored, options);
  if (const auto found = trace_check(capture, options)) return *found;
  // Placeholder values cannot show where a NaN came from, and running a large model on them is
  // slow.
  Replay whole = find_nan_check(capture) && options.mode == Mode::kCpu
                     ? replay(capture, options, Depth::kKnown)
                     : replay(capture, options);
  if (const Failed* failure = whole.failure(); failure != nullptr && failure->non_finite &&
                                               failure->non_finite->source == Source::kUntraced) {
    whole.outcome = Inconclusive{Reason::kNanNotTraced, {}, failure->message};
  }
  return whole;
}

}  // namespace torchrepro

#include "replayer/analysis/nan/first_nan.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "pytorch/ops/hazards.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/nan/propagation.h"
#include "replayer/analysis/serialization.h"
#include "replayer/engine/enter_mode.h"

namespace torchrepro {
namespace {

using analysis::Element;
using analysis::NanPropagation;
using Reason = Inconclusive::Reason;
using Source = NonFinite::Source;

// An op that the value went through, with the element that it gave and the one that it took.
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

size_t place_among(const std::vector<View>& views, const View& view) {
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
        return made_by(*turn);
      return born(index, output, ops::is_collective(name) ? Source::kReceived : Source::kMade);
    }
    return came_from_outside(element);
  }

 private:
  // The last op before `reader` that computed the element, unless it came from outside since.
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

  // Where the inf that the search has come to was turned into a NaN.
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
      return made_by(*turn);
    }
    // Copying it to a device is no use of it, and a job on the CPU would have no such op.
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
                           place_among(reads_of(capture_, capture_.ops[index]), input.view),
                           input.position, propagation_.count_in_input(index, input)});
  }

  Failed made_by(const Link& turn) {
    Failed made = born(turn.op, turn.output, Source::kMade);
    made.message += " from " + to_string(turn.input.value);
    made.non_finite->made_from = turn.input.value;
    return made;
  }

  Failed born(size_t index, const Element& output, Source source) {
    const Op& op = capture_.ops[index];
    const size_t tensor = place_among(writes_of(capture_, op), output.view);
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
  std::vector<Link> links_;  // The last op first.
};

// Starts at the first of the tensors that is not finite. Nothing if none is known to be so.
std::optional<Replay> trace_in_child(const Capture& capture, size_t op,
                                     const std::vector<View>& views,
                                     const std::optional<Shape>& position,
                                     const ReplayOptions& options, replayer::Weights weights) {
  using Answer = std::pair<Replay, int64_t>;
  auto found = sandbox::ask_child<Answer>(options.timeout, [&]() -> std::optional<Answer> {
    const auto target = replayer::enter_mode(capture, options);
    if (!target) return std::nullopt;
    const auto device = c10::DeviceTypeName(target->type(), /*lower_case=*/true);
    try {
      NanPropagation propagation(capture, op, options, *target, weights);
      std::optional<Element> element;
      for (const View& view : views) {
        if (!element) element = propagation.element_of(view, position);
      }
      if (!element) return std::nullopt;
      return Answer{{FirstNanSearch(capture, propagation).trace(op, *element), device},
                    propagation.ops_replayed()};
    } catch (const std::exception& error) {
      if (!replayer::is_lack_of_memory(error)) throw;
      return Answer{{Inconclusive{Reason::kOutOfMemory}, device}, 0};
    }
  });
  if (!found) return std::nullopt;
  require_ops_of(capture, found->first);
  found->first.ops_replayed = found->second;
  return found->first;
}

// Most births are in the last step, and finding those needs no earlier one to be run.
std::optional<Replay> trace(const Capture& capture, size_t op, const std::vector<View>& views,
                            const std::optional<Shape>& position, const ReplayOptions& options) {
  auto found = trace_in_child(capture, op, views, position, options, replayer::Weights::kAsSaved);
  if (!found || found->failure() != nullptr) return found;
  return trace_in_child(capture, op, views, position, options, replayer::Weights::kAsTrained);
}

// An op that makes a NaN may have been given a label or an index that its kernel does not check.
Replay blamed_on_bad_operand(const Capture& capture, const Replay& birth,
                             const ReplayOptions& options) {
  const Failed* born = birth.failure();
  if (born == nullptr || ops::checked_operands(capture, capture.ops[*born->op]).empty())
    return birth;
  Replay checked = replay(capture, options.in_mode(Mode::kCpu), Depth::kDataMovementOnly);
  const Failed* bad = checked.failure();
  return bad != nullptr && bad->bad_element && bad->op == born->op ? checked : birth;
}

}  // namespace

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
  if (const auto alarm = find_nan_check(capture)) {
    const auto found =
        trace(capture, *alarm, reads_of(capture, capture.ops[*alarm]), std::nullopt, options);
    if (found) return blamed_on_bad_operand(capture, *found, options);
  }
  // Stand-ins cannot tell where a NaN came from, and would take long for a large model.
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

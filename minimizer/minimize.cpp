#include "minimizer/minimize.h"

#include <algorithm>
#include <array>

#include "formats/facts.h"
#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "minimizer/shareable_case.h"
#include "minimizer/starting_case.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/verify/verify.h"
#include "replayer/python_runner/compile_trial.h"
#include "replayer/python_runner/compiled_values.h"
#include "replayer/python_runner/cut.h"
#include "replayer/python_runner/signature.h"

namespace torchrepro {
namespace {

using minimizer::Reducer;

// These passes run after `drop_ops`, in this order, and repeat until no pass finds a smaller case.
constexpr void (*kPasses[])(Reducer&) = {
    minimizer::fill_tensors, minimizer::simplify_layouts, minimizer::drop_arguments,
    minimizer::trim_dims,    minimizer::trim_shared_dims, minimizer::clear_elements,
};

// Replays the capture to find its failure. On the CPU it first tries a replay that only moves data,
// which is quick.
Replay replay_for_failure(const Capture& capture, const ReplayOptions& options) {
  if (options.mode == Mode::kCpu && !find_nan_check(capture)) {
    if (auto quick = replay(capture, options, Depth::kDataMovementOnly); quick.failure() != nullptr)
      return quick;
  }
  return replay_to_cause(capture, options);
}

// Returns true if the op passes once its floating-point inputs are constant. Several constants are
// tried, because no single value is valid for every function.
bool passes_on_healthy_inputs(const Capture& single, const ReplayOptions& options) {
  return std::ranges::any_of(std::array{1, 0, 2}, [&](int value) {
    Capture repaired = single;
    for (auto& snapshot : repaired.ops[0].snapshots) {
      if (!is_discrete(snapshot.view.dtype)) snapshot = python_runner::filled(snapshot.view, value);
    }
    return replay(repaired, options).passed();
  });
}

// Computes Minimized::repair_passes.
std::optional<bool> passes_once_repaired(Capture repaired, const Failed& failure,
                                         const ReplayOptions& options) {
  // If no constant helps, the shapes may be what produces the NaN, as in the mean of an empty
  // tensor. No value is then blamed.
  if (failure.non_finite && repaired.ops.size() == 1 && passes_on_healthy_inputs(repaired, options))
    return true;
  if (!failure.bad_element || repaired.ops.size() != 1) return std::nullopt;
  const auto operand = operand_of(repaired, failure);
  if (!operand || operand->check->reaches_limit) return std::nullopt;
  const auto valid = static_cast<int>(ops::valid_value(operand->check->rule));
  repaired.ops[0].snapshots.push_back(python_runner::filled(operand->view, valid));
  return replay(repaired, options).passed();
}

void run_passes(Reducer& reducer) {
  for (int64_t before = -1; reducer.accepted() > before && !reducer.stopped();) {
    before = reducer.accepted();
    for (const auto pass : kPasses) {
      if (!reducer.stopped()) pass(reducer);
    }
  }
}

Minimized shareable_result(const Reducer& reducer) {
  Failed failure = reducer.failure();
  failure.message = minimizer::shareable_message(reducer.best(), failure);
  Minimized result{{minimizer::shareable_case(reducer.best(), failure.message), failure}};
  result.tries = reducer.tries();
  result.stopped_early = reducer.stopped();
  return result;
}

// Shrinks the failure of the replay `first`, or says why there is no case that can be shared.
std::variant<Minimized, Inconclusive> shrink(const Capture& capture, const Replay& first,
                                             const ReplayOptions& options,
                                             const Reducer::Control& control) {
  using enum Inconclusive::Reason;
  const Failed& failure = *first.failure();
  if (failure.op &&
      !python_runner::may_be_exported(operator_of(capture, capture.ops[*failure.op]))) {
    return Inconclusive{kError, {}, "it fails in code that a script with only torch cannot call"};
  }
  Inconclusive not_shrunk{failure.non_finite ? kNotShownByOneOp : kNotCutOut, {}, failure.message};
  auto start = minimizer::starting_case(capture, failure, options);
  if (!start) return not_shrunk;
  Reducer reducer(std::move(start->capture), std::move(start->failure), options, control);
  minimizer::drop_ops(reducer);
  if (reducer.accepted() == 0) return not_shrunk;
  if (!minimizer::remove_private_arguments(reducer)) {
    return Inconclusive{
        kError, {}, "it fails only with a text argument of the job's own, which is not shared"};
  }
  run_passes(reducer);
  Minimized result = shareable_result(reducer);
  result.mode = options.mode;
  result.device_type = first.device_type;
  result.repair_passes = passes_once_repaired(reducer.best(), reducer.failure(), options);
  return result;
}

}  // namespace

std::variant<Minimized, Replay> minimize(const Capture& capture, const ReplayOptions& asked,
                                         const Reducer::Control& control) {
  ReplayOptions options = asked;
  options.quiet = true;
  Replay first = replay_for_failure(capture, options);
  if (first.failure() == nullptr) return first;

  // Search in the first of these modes that shows the failure. The CPU is the cheapest, and
  // blocking launches name the failing op, which asynchronous launches may not.
  for (const Mode mode : {Mode::kCpu, Mode::kBlocking, Mode::kGpu}) {
    const bool is_asked = mode == options.mode;
    const Replay in_this_mode =
        is_asked ? first : replay_for_failure(capture, options.in_mode(mode));
    if (in_this_mode.failure() == nullptr) continue;
    auto shrunk = shrink(capture, in_this_mode, options.in_mode(mode), control);
    auto* result = std::get_if<Minimized>(&shrunk);
    if (result == nullptr) {
      if (!is_asked) continue;
      first.outcome = std::get<Inconclusive>(shrunk);
      break;
    }
    if (!is_asked) {
      // The user asked about another mode, so the shrunk case must fail on the GPU too.
      const Replay again = replay(result->capture, options.in_mode(Mode::kBlocking));
      if (again.failure() == nullptr) continue;
      result->failure = *again.failure();
      result->failure.message = minimizer::shareable_message(result->capture, result->failure);
      result->mode = Mode::kBlocking;
      result->device_type = again.device_type;
    }
    if (in_this_mode.failure()->bad_element && !uses_only_cpu(capture)) {
      result->recomputation = result->stopped_early
                                  ? Recomputation{Recomputation::Result::kUnknown}
                                  : diagnose_quickly(capture, options, in_this_mode).recomputation;
    }
    return *result;
  }
  return first;
}

std::optional<Minimized> minimize_compiled(const Capture& capture, const ReplayOptions& asked,
                                           const Reducer::Control& control,
                                           const std::string& python) {
  if (suspect_compiled_runs(capture).empty()) return std::nullopt;
  ReplayOptions options = asked.in_mode(Mode::kCpu);
  options.quiet = true;
  const bool has_gpu =
      !uses_only_cpu(capture) && !replay(Capture(), options.in_mode(Mode::kGpu)).lacks_gpu();
  const python_runner::CompileTrial trial(capture, python);
  auto result = trial.find(options, has_gpu).value_or(python_runner::CompileTrial::Found()).failing;
  if (!result) return std::nullopt;
  const auto judge = [&](const Capture& ops,
                         const ReplayOptions& bounded) -> std::optional<Failed> {
    // A replay rejects most ill-formed cases, and is much faster than the compiler.
    if (!replay(ops, bounded).passed()) return std::nullopt;
    const python_runner::ScriptCase candidate{
        .capture = ops, .device_type = result->device_type, .compiled = true};
    if (trial.run(candidate, bounded).result != CompiledTrial::Result::kFailsAsInJob)
      return std::nullopt;
    return Failed{.op = ops.ops.size() - 1, .message = result->failure.message};
  };
  Reducer reducer(result->capture, result->failure, options, control, judge);
  minimizer::drop_any_ops(reducer);
  run_passes(reducer);
  Minimized shrunk = shareable_result(reducer);
  shrunk.capture.facts[std::string(facts::kReported)] = shrunk.failure.message;
  shrunk.capture.end.signal = 0;
  shrunk.device_type = result->device_type;
  shrunk.compiled = true;
  ++shrunk.tries;
  return shrunk;
}

std::optional<Minimized> minimize_wrong_values(const Capture& capture, const ReplayOptions& asked,
                                               const Reducer::Control& control,
                                               const std::optional<std::string>& python) {
  ReplayOptions options = python ? asked.in_mode(Mode::kCpu) : asked;
  options.quiet = true;
  const Verification first =
      python ? python_runner::verify_compiled(capture, options, *python) : verify(capture, options);
  if (!first.wrong) return std::nullopt;
  const python_runner::Subset ops =
      python ? first.compiled_ops : std::vector{first.wrong->output.op};
  auto start = python_runner::cut_out(capture, ops, options, Depth::kKnown);
  if (!start) return std::nullopt;
  start->ops.back().results.clear();

  std::optional<Difference> wrong;  // The wrong output of the best case so far.
  const auto judge = [&](const Capture& candidate,
                         const ReplayOptions& bounded) -> std::optional<Failed> {
    const auto found = python ? python_runner::compare_compiled(candidate, bounded, *python).wrong
                              : verify(candidate, bounded).wrong;
    if (!found) return std::nullopt;
    wrong = found;
    return Failed{.op = found->output.op, .message = wrong_value_message(candidate, *found)};
  };
  Reducer reducer(*start, {}, options, control, judge);
  if (!reducer.attempt(*start)) return std::nullopt;
  run_passes(reducer);
  Minimized result = shareable_result(reducer);
  result.mode = options.mode;
  result.device_type = first.device_type;
  result.compiled = python.has_value();
  result.wrong = std::move(wrong);
  result.capture.facts.erase(std::string(facts::kReported));
  return result;
}

}  // namespace torchrepro

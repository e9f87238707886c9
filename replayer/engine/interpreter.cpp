#include "replayer/engine/interpreter.h"

#include <algorithm>

#include "base/assertion.h"
#include "base/error.h"
#include "base/sandbox/confine.h"
#include "formats/kernel_launch.h"
#include "formats/process_end.h"
#include "pytorch/device/device.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/libraries.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro::replayer {
namespace {

// Returns true for an op that no replay runs. The recorder saved the outputs of such an op when a
// later op first read them.
bool is_never_run(const Capture& capture, const Op& op) {
  const Operator& recorded = operator_of(capture, op);
  const bool computes = recorded.effect == Effect::kCompute ||
                        (recorded.effect == Effect::kExternal &&
                         (was_loaded(recorded) || can_run_triton(capture, op)));
  const bool had_no_error =
      op.ending == Ending::kReturned || (op.ending == Ending::kUnfinished && op.on_other_thread);
  // This entry only holds the device error of a graph's launch. The graph's ops precede the entry
  // in the trace, and the error came from one of those ops or from an earlier op.
  const bool holds_graph_error =
      is_opaque_launch(recorded) && op.graph_run != 0 && op.error_kind == ErrorKind::kDeviceFault;
  return op.ending == Ending::kCaught || holds_graph_error || (had_no_error && !computes);
}

// Returns true for an error that comes from torchrepro or from reading the capture, not from an op.
bool is_replayers_own(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ||
         dynamic_cast<const InternalError*>(&error) != nullptr ||
         dynamic_cast<const BlobLost*>(&error) != nullptr;
}

int64_t budget_for_reloadable(const ReplayOptions& options) {
  const int64_t cap = options.memory > 0 ? options.memory : sandbox::memory_cap();
  return std::min(cap / 4, Memory::kDefaultBudget);
}

}  // namespace

bool is_lack_of_memory(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         is_out_of_memory(kind_of_error(device::message_of(error)));
}

Interpreter::Interpreter(const Capture& capture, const ReplayOptions& options, Depth depth,
                         c10::Device target, Observer& observer, Progress* progress)
    : capture_(capture),
      options_(options),
      depth_(depth),
      target_(target),
      observer_(observer),
      progress_(progress != nullptr ? *progress : own_progress_),
      memory_(capture, target, budget_for_reloadable(options)),
      checker_(capture, memory_),
      launcher_(capture, options, target, memory_, progress_.in_kernel) {
  assert_that(target.is_cpu() == (options.mode == Mode::kCpu), "the device is that of the mode");
}

void Interpreter::run() {
  for (size_t index = 0; index < capture_.ops.size(); ++index) {
    load(index);
    execute(index);
    // Freeing the tensors of a device that has faulted may abort the process.
    if (observer_.is_done()) return;
    release(index);
  }
}

void Interpreter::run_up_to(size_t last, Weights weights) {
  const auto needed = ancestry_of(capture_, last, weights);
  for (size_t index = 0; index < last; ++index) {
    load(index);
    std::ranges::binary_search(needed, index) ? execute(index) : invalidate_outputs(index);
    release(index);
  }
  load(last);
}

void Interpreter::load(size_t index) {
  assert_that(index < capture_.ops.size(), "the loaded op is in the trace");
  assert_that(index == ops_loaded_, "ops are loaded in order, each once");
  ++ops_loaded_;
  progress_.op = index;
  if (options_.progress != nullptr)
    options_.progress->reached(index, capture_.ops.size(), options_.mode);
  const Op& op = capture_.ops[index];
  for (const auto& snapshot : op.snapshots) load_snapshot(index, snapshot);
  checker_.load_extremes(op);
  observer_.loaded(index);
}

void Interpreter::load_snapshot(size_t index, const Snapshot& snapshot) {
  const View& view = snapshot.view;
  const bool verified = snapshot.kind != SnapshotKind::kUnverified;
  if (snapshot.bytes.empty()) {
    if (!verified) memory_.set_certainty(view, Certainty::kMissing);
    return;
  }
  const Certainty held = memory_.certainty(view);
  const bool derived = snapshot.kind == SnapshotKind::kDerived;
  if (derived && options_.recompute && is_known(held)) return;
  // Comparing bytes waits for the device, and the gpu mode waits as seldom as it can.
  if (held == Certainty::kExact && options_.mode != Mode::kGpu) {
    if (memory_.holds(snapshot)) return;
    observer_.diverged(index, view);
    // The unknown cause of this difference may have changed any other storage too.
    if (derived) memory_.demote_all();
  }
  memory_.load(snapshot, verified ? Certainty::kExact : Certainty::kApproximate);
}

void Interpreter::release(size_t index) {
  assert_that(is_current(index), "an op's storages are released before the next op is loaded");
  first_executable_ = index + 1;
  memory_.release_after(index);
}

void Interpreter::invalidate_outputs(size_t index) {
  assert_that(is_current(index), "only the outputs of the op that was loaded last are invalidated");
  first_executable_ = index + 1;
  for_each_write(capture_, capture_.ops[index],
                 [&](const View& view) { memory_.set_certainty(view, Certainty::kMissing); });
}

void Interpreter::skip(const Call& call, Skip why, const std::string& detail) {
  invalidate_outputs(call.op);
  observer_.skipped(call, why, detail);
}

void Interpreter::execute(size_t index) {
  assert_that(is_current(index), "an op is executed before the next op is loaded");
  assert_that(index >= first_executable_, "an op is executed at most once, before its release");
  first_executable_ = index + 1;
  const Op& op = capture_.ops[index];
  observer_.starting(index);
  if (is_never_run(capture_, op)) {
    ++progress_.replayed;
    return skip({index}, Skip::kNeverRun);
  }
  Call call = check_operands(index);
  assert_that(call.bad_element ? is_known(call.bad_element_certainty) : !call.unnoticed,
              "only an operand whose values are known is blamed");
  call.inputs = certainty_of_inputs(capture_, op, execution_of(op),
                                    [&](const View& view) { return memory_.certainty(view); });
  if (!is_within_depth(call) && !call.bad_element && !raised_by_itself(op)) {
    ++progress_.skipped;
    return skip(call, Skip::kTooDeep);
  }
  ++progress_.replayed;
  progress_.on_placeholders += is_known(call.inputs) ? 0 : 1;
  progress_.inputs_known = is_known(call.inputs);
  is_unsafe(call) ? skip(call, Skip::kUnsafe) : launch(call);
}

// Looks for a bad element in the op's checked operands. If the op may run, each operand whose
// values are unknown is filled with valid placeholder values.
Call Interpreter::check_operands(size_t index) {
  const Op& op = capture_.ops[index];
  // An op that returned on the CPU has passed its kernel's checks. An op that returned on a device
  // was only queued, so it has passed the checks only if the device was still healthy afterwards.
  const GraphRun* run = graph_run_of(capture_, op);
  const bool passed = op.ending == Ending::kReturned && (run == nullptr || run->returned) &&
                      (device_of(capture_, op).is_cpu() || !may_be_device_fault(capture_));
  Call call{index};
  const auto operands = ops::checked_operands(capture_, op);
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& operand = operands[i];
    const Certainty certainty = checker_.certainty(operand);
    if (!is_known(certainty)) {
      const bool may_have_been_bad = !passed && operand.check->is_saved;
      if (may_have_been_bad) observer_.unchecked(index, operand);
      if (may_have_been_bad || depth_ == Depth::kEverything) checker_.repair(operand);
      continue;
    }
    const bool may_be_bad = !passed || (certainty == Certainty::kExact &&
                                        ops::may_go_unnoticed(*operand.check, capture_, op));
    if (!may_be_bad || call.bad_element || options_.mode == Mode::kGpu) continue;
    call.bad_element = checker_.first_bad_element(operand, i);
    call.bad_element_certainty = certainty;
    call.unnoticed = passed && call.bad_element;
    if (!call.bad_element || passed || !is_in_inductor_graph(capture_, op)) continue;
    // Inductor's kernels accept more values than the op's own kernel. So the operand explains the
    // failure only if it breaks Inductor's rule too.
    auto as_compiled = operand;
    as_compiled.check = ops::as_compiled(*operand.check);
    const auto fatal = checker_.first_bad_element(as_compiled, i);
    call.unnoticed = !fatal;
    if (fatal && fatal->position != call.bad_element->position) call.bad_element = fatal;
  }
  return call;
}

bool Interpreter::is_within_depth(const Call& call) const {
  if (depth_ == Depth::kEverything) return true;
  return is_known(call.inputs) &&
         (depth_ == Depth::kKnown || ops::move_of(capture_, capture_.ops[call.op]) != nullptr);
}

bool Interpreter::is_unsafe(const Call& call) const {
  const Op& op = capture_.ops[call.op];
  if (!call.bad_element || !target_.is_cpu() || raised_by_itself(op)) return false;
  const auto operand = ops::checked_operands(capture_, op)[call.bad_element->operand];
  return !ops::cpu_raises(*operand.check, capture_, op);
}

void Interpreter::launch(const Call& call) {
  assert_that(call.inputs != Certainty::kMissing, "an op runs on known or placeholder values");
  const Op& op = capture_.ops[call.op];
  c10::Stack results;
  try {
    results = launcher_.launch(op, /*seeded=*/depth_ == Depth::kEverything);
  } catch (const Unavailable& error) {
    return skip(call, Skip::kCannotBeCalled, error.what());
  } catch (const std::exception& error) {
    if (is_replayers_own(error)) throw;
    observer_.raised(call, device::message_of(error));
    return invalidate_outputs(call.op);
  }
  const Certainty certainty = certainty_of_results(capture_, op, execution_of(op), call.inputs);
  assert_that(certainty >= call.inputs, "results are never known better than their inputs");
  launcher_.keep_results(op, results, certainty);
  observer_.ran(call, results);
}

bool Interpreter::run_again(size_t index) {
  const Op& op = capture_.ops[index];
  try {
    launcher_.keep_results(op, launcher_.launch(op, /*seeded=*/false), Certainty::kExact);
    return true;
  } catch (const std::exception& error) {
    if (is_replayers_own(error)) throw;
    if (is_lack_of_memory(error)) throw std::bad_alloc();
    return false;
  }
}

std::optional<std::string> Interpreter::error_with_valid_operands(size_t index) {
  assert_that(is_current(index), "the inputs of an op that is run again are still in memory");
  const Op& op = capture_.ops[index];
  for (const auto& operand : ops::checked_operands(capture_, op)) checker_.repair(operand);
  try {
    launcher_.launch(op, /*seeded=*/false);
    return std::nullopt;
  } catch (const std::exception& error) {
    if (is_replayers_own(error)) throw;
    return device::message_of(error);
  }
}

}  // namespace torchrepro::replayer

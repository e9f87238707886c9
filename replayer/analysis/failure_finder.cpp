#include "replayer/analysis/failure_finder.h"

#include "base/debug_log.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "pytorch/device/device.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/bad_element_text.h"

namespace torchrepro::analysis {
namespace {

using replayer::Skip;
using Reason = Inconclusive::Reason;

bool repeats_device_error(const Capture& capture, const std::string& message) {
  const auto line = first_line(message);
  const auto recorded = fact(capture, facts::kDeviceError) + fact(capture, facts::kReported);
  return !line.empty() && recorded.find(line) != std::string::npos;
}

// For an error that no bad element explains, on a device that is still alive.
bool is_error_of_job(const Capture& capture, const Op& op, const std::string& message,
                     bool inputs_known) {
  if (op.ending == Ending::kRaised && same_but_for_numbers(op.error, message)) return true;
  const GraphRun* run = graph_run_of(capture, op);
  if (run != nullptr && !run->returned && inputs_known && repeats_device_error(capture, message))
    return true;
  const ErrorKind kind = kind_of_error(message);
  if (is_out_of_memory(kind)) return false;
  if (kind == ErrorKind::kDeviceFault)
    return inputs_known || repeats_device_error(capture, message);
  // Each device has its own text for a wrong shape or dtype.
  return raised_by_itself(op) && (inputs_known || !device_of(capture, op).is_cpu());
}

}  // namespace

FailureFinder::FailureFinder(const Capture& capture, const ReplayOptions& options, Depth depth,
                             c10::Device target, replayer::Progress& progress)
    : capture_(capture),
      mode_(options.mode),
      target_(target),
      interpreter_(capture, options, depth, target, *this, &progress) {}

Outcome FailureFinder::run() {
  std::optional<std::string> own_error;  // From a copy or an allocation of the replay's.
  try {
    interpreter_.run();
  } catch (const c10::Error& error) {
    own_error = first_line(device::message_of(error));
  } catch (const std::bad_alloc&) {
    return Inconclusive{Reason::kOutOfMemory};
  }
  // A copy of our own may have been the first to meet the fault of an earlier op.
  if (const auto fault = is_done() ? std::nullopt : device::wait(target_)) {
    judge_dead_device(*fault, {interpreter_.progress().op}, used_no_placeholders());
  } else if (own_error && !is_done()) {
    const bool full = is_out_of_memory(kind_of_error(*own_error));
    return Inconclusive{full ? Reason::kOutOfMemory : Reason::kError, {}, *own_error};
  }
  if (failure_) {
    failure_->error_kind = kind_of_error(failure_->message);
    return *failure_;
  }
  if (unnoticed_) return *unnoticed_;
  if (!undecided_) return Passed{};
  undecided_->reached_end = !device_dead_;
  return *undecided_;
}

void FailureFinder::leave_undecided(Reason reason, std::optional<size_t> op,
                                    const std::string& detail) {
  if (!undecided_) undecided_ = {reason, op, detail};
}

void FailureFinder::diverged(size_t op, const View& view) {
  debug_log("before op {}, storage {} was saved with other bytes than the replay held", op,
            view.storage);
}

void FailureFinder::starting(size_t op) {
  const Op& recorded = capture_.ops[op];
  if (operator_of(capture_, recorded).name == ops::kNanCheck) evaluate_nan_check(op);
  if (recorded.watch.kind != Watch::Kind::kNone)
    watched_inputs_ = copy_inputs(capture_, recorded, interpreter_.memory());
}

void FailureFinder::evaluate_nan_check(size_t op) {
  for (const View& view : reads_of(capture_, capture_.ops[op])) {
    if (unnoticed_ || failure_) return;
    const Certainty certainty = interpreter_.memory().certainty(view);
    if (!is_known(certainty)) {
      leave_undecided(Reason::kNonFiniteNotSaved);
    } else if (const auto found = worst_element(interpreter_.memory().tensor(view))) {
      failure_ = {.op = op,
                  .message = nan_check_message(capture_, capture_.ops[op], found->value),
                  .certainty = certainty,
                  .non_finite = found};
    }
  }
}

void FailureFinder::unchecked(size_t op, const ops::CheckedOperand& operand) {
  leave_undecided(Reason::kOperandNotSaved, op, std::string(operand.check->operand));
}

void FailureFinder::ran(const Call& call, const torch::jit::Stack& results) {
  const Op& op = capture_.ops[call.op];
  if (!is_known(call.inputs)) {
    if (raised_by_itself(op)) leave_undecided(Reason::kInputsNotSaved, call.op);
  } else if (op.watch.kind != Watch::Kind::kNone) {
    failure_ = check_watch(capture_, call.op, watched_inputs_, results, interpreter_.memory());
  }
}

void FailureFinder::skipped(const Call& call, Skip why, const std::string& detail) {
  const Op& op = capture_.ops[call.op];
  if (why == Skip::kUnsafe) blame_bad_element(call, own_message(call), /*may_crash=*/true);
  if (why != Skip::kCannotBeCalled) return;
  debug_log("op {} cannot be called: {}", call.op, detail);
  // The results of a custom op that returned were saved.
  if (operator_of(capture_, op).effect != Effect::kExternal || op.ending != Ending::kReturned)
    leave_undecided(Reason::kError, call.op, detail);
}

void FailureFinder::raised(const Call& call, const std::string& message) {
  const Op& op = capture_.ops[call.op];
  const bool inputs_known = is_known(call.inputs);
  debug_log("op {}, {}, raised: {}", call.op, operator_of(capture_, op).name, first_line(message));
  if (const auto fault = device::wait(target_)) {
    return judge_dead_device(*fault, call,
                             mode_ == Mode::kBlocking ? inputs_known : used_no_placeholders());
  }
  if (call.bad_element) {
    // A bad value may sit beside the real cause, such as a wrong shape.
    if (interpreter_.error_with_valid_operands(call.op) != message)
      return blame_bad_element(call, first_line(message), /*may_crash=*/false);
    // The job's device took these shapes and dtypes, so it is only the CPU that refuses them.
    if (op.ending == Ending::kReturned && !interpreter_.execution_of(op).same_device_type)
      return blame_bad_element(call, own_message(call), /*may_crash=*/false);
  }
  if (is_error_of_job(capture_, op, message, inputs_known)) {
    failure_ = {.op = call.op, .message = first_line(message), .certainty = call.inputs};
    return;
  }
  const bool full = is_out_of_memory(kind_of_error(message));
  if (full && target_.is_cpu()) leave_undecided(Reason::kOutOfMemory);
  // On stand-ins, an error in an op that the job got past says nothing.
  if (inputs_known || op.ending != Ending::kReturned || full)
    leave_undecided(Reason::kDifferentError, call.op, first_line(message));
}

std::string FailureFinder::own_message(const Call& call) const {
  const auto operands = ops::checked_operands(capture_, capture_.ops[call.op]);
  return bad_element_message(operands.at(call.bad_element->operand), *call.bad_element);
}

void FailureFinder::blame_bad_element(const Call& call, const std::string& message,
                                      bool may_crash) {
  auto& slot = call.unnoticed ? unnoticed_ : failure_;
  if (slot) return;
  slot = {.op = call.op,
          .message = message,
          .bad_element = call.bad_element,
          .certainty = call.of_bad_element,
          .may_crash = may_crash,
          .unnoticed = call.unnoticed};
}

void FailureFinder::judge_dead_device(const std::string& message, const Call& call,
                                      bool inputs_known) {
  device_dead_ = true;
  if (!call.bad_element && !inputs_known && !repeats_device_error(capture_, message)) {
    undecided_ = {Reason::kFaultOnPlaceholders, {}, first_line(message)};
    return;
  }
  const auto certainty = inputs_known ? Certainty::kExact : Certainty::kPlaceholder;
  failure_ = {.op = mode_ == Mode::kBlocking ? std::optional(call.op) : std::nullopt,
              .message = first_line(message),
              .bad_element = call.bad_element,
              .certainty = call.bad_element ? call.of_bad_element : certainty};
}

}  // namespace torchrepro::analysis

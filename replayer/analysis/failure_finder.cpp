#include "replayer/analysis/failure_finder.h"

#include "base/debug_log.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "pytorch/device/device.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/nan/watch.h"

namespace torchrepro::analysis {
namespace {

using replayer::Skip;
using Reason = Inconclusive::Reason;

bool repeats_device_error(const Capture& capture, const std::string& message) {
  const auto line = first_line(message);
  const auto recorded = fact(capture, facts::kDeviceError) + fact(capture, facts::kReported);
  return !line.empty() && recorded.find(line) != std::string::npos;
}

// Decides whether an error is the job's failure, given that no bad element explains the error and
// that the device is still alive.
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
  // The messages need not match, since each device words a wrong shape or dtype differently.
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
  std::optional<std::string> replay_error;  // An error from the replay's own copies or allocations.
  try {
    interpreter_.run();
  } catch (const c10::Error& error) {
    replay_error = first_line(device::message_of(error));
  } catch (const std::bad_alloc&) {
    return Inconclusive{Reason::kOutOfMemory};
  }
  // One of the replay's own copies may have been the first call to report an earlier op's device
  // fault.
  if (const auto device_error = is_done() ? std::nullopt : device::wait(target_)) {
    judge_dead_device(*device_error, {interpreter_.progress().op}, used_no_placeholders());
  } else if (replay_error && !is_done()) {
    const bool full = is_out_of_memory(kind_of_error(*replay_error));
    return Inconclusive{full ? Reason::kOutOfMemory : Reason::kError, {}, *replay_error};
  }
  if (failure_) {
    failure_->error_kind = kind_of_error(failure_->message);
    return *failure_;
  }
  if (unnoticed_) return *unnoticed_;
  if (!inconclusive_) return Passed{};
  inconclusive_->reached_end = !device_dead_;
  return *inconclusive_;
}

void FailureFinder::note_inconclusive(Reason reason, std::optional<size_t> op,
                                      const std::string& detail) {
  if (!inconclusive_) inconclusive_ = {reason, op, detail};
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
      note_inconclusive(Reason::kNonFiniteNotSaved);
    } else if (const auto found = worst_element(interpreter_.memory().tensor(view))) {
      failure_ = {.op = op,
                  .message = nan_check_message(capture_, capture_.ops[op], found->value),
                  .certainty = certainty,
                  .non_finite = found};
    }
  }
}

void FailureFinder::unchecked(size_t op, const ops::CheckedOperand& operand) {
  note_inconclusive(Reason::kOperandNotSaved, op, std::string(operand.check->operand));
}

void FailureFinder::ran(const Call& call, const torch::jit::Stack& results) {
  const Op& op = capture_.ops[call.op];
  if (!is_known(call.inputs)) {
    if (raised_by_itself(op)) note_inconclusive(Reason::kInputsNotSaved, call.op);
  } else if (op.watch.kind != Watch::Kind::kNone) {
    failure_ = check_watch(capture_, call.op, watched_inputs_, results, interpreter_.memory());
  }
}

void FailureFinder::skipped(const Call& call, Skip why, const std::string& detail) {
  const Op& op = capture_.ops[call.op];
  if (why == Skip::kUnsafe)
    blame_bad_element(call, message_for_bad_element(call), /*may_crash=*/true);
  if (why != Skip::kCannotBeCalled) return;
  debug_log("op {} cannot be called: {}", call.op, detail);
  // A custom op that returned need not be called, since its results were saved.
  if (operator_of(capture_, op).effect != Effect::kExternal || op.ending != Ending::kReturned)
    note_inconclusive(Reason::kError, call.op, detail);
}

void FailureFinder::raised(const Call& call, const std::string& message) {
  const Op& op = capture_.ops[call.op];
  const bool inputs_known = is_known(call.inputs);
  debug_log("op {}, {}, raised: {}", call.op, operator_of(capture_, op).name, first_line(message));
  if (const auto device_error = device::wait(target_)) {
    return judge_dead_device(*device_error, call,
                             mode_ == Mode::kBlocking ? inputs_known : used_no_placeholders());
  }
  if (call.bad_element) {
    // The real cause may be something else, such as a wrong shape. The bad element is the cause
    // only if valid values change the error.
    if (interpreter_.error_with_valid_operands(call.op) != message)
      return blame_bad_element(call, first_line(message), /*may_crash=*/false);
    // The job's device accepted these shapes and dtypes, so only the CPU rejects them.
    if (op.ending == Ending::kReturned && !interpreter_.execution_of(op).same_device_type)
      return blame_bad_element(call, message_for_bad_element(call), /*may_crash=*/false);
  }
  if (is_error_of_job(capture_, op, message, inputs_known)) {
    failure_ = {.op = call.op, .message = first_line(message), .certainty = call.inputs};
    return;
  }
  const bool full = is_out_of_memory(kind_of_error(message));
  if (full && target_.is_cpu()) note_inconclusive(Reason::kOutOfMemory);
  // An error on placeholder values means nothing if the op returned in the job.
  if (inputs_known || op.ending != Ending::kReturned || full)
    note_inconclusive(Reason::kDifferentError, call.op, first_line(message));
}

std::string FailureFinder::message_for_bad_element(const Call& call) const {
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
          .certainty = call.bad_element_certainty,
          .may_crash = may_crash,
          .unnoticed = call.unnoticed};
}

void FailureFinder::judge_dead_device(const std::string& message, const Call& call,
                                      bool inputs_known) {
  device_dead_ = true;
  if (!call.bad_element && !inputs_known && !repeats_device_error(capture_, message)) {
    inconclusive_ = {Reason::kDeviceFaultOnPlaceholders, {}, first_line(message)};
    return;
  }
  const auto certainty = inputs_known ? Certainty::kExact : Certainty::kPlaceholder;
  failure_ = {.op = mode_ == Mode::kBlocking ? std::optional(call.op) : std::nullopt,
              .message = first_line(message),
              .bad_element = call.bad_element,
              .certainty = call.bad_element ? call.bad_element_certainty : certainty};
}

}  // namespace torchrepro::analysis

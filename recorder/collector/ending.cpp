#include "recorder/collector/ending.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "formats/facts.h"
#include "formats/process_end.h"
#include "formats/python_error_text.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

using journal::State;

// Returns whether only cleanup came after the op, such as moving a model off its device.
bool is_last_work(const Capture& capture, const Op& op) {
  return std::all_of(&op + 1, capture.ops.data() + capture.ops.size(), [&](const Op& later) {
    const Operator& recorded = operator_of(capture, later);
    const auto* move = ops::move_of(recorded);
    return later.on_other_thread || recorded.effect == Effect::kView ||
           (move != nullptr && move->whole_copy) || ops::is_collective(recorded.name);
  });
}

bool is_last_of_thread(const Capture& capture, const Op& op) {
  return std::all_of(&op + 1, capture.ops.data() + capture.ops.size(),
                     [](const Op& later) { return later.on_other_thread; });
}

bool died_of(const Capture& capture, const Op& op, const Failure& failure) {
  if (op.ending != Ending::kCaught) return false;
  if (failure.pending_error && failure.blames_pending_error)
    return find_op_error(journal::text_of(failure.pending_error->message), op.error).has_value();
  const bool exited = failure.state == State::kExited;
  if ((failure.state == State::kFailed || exited) && find_op_error(failure.causes, op.error))
    return true;
  // An error on another thread is fatal only if it was raised again, and then its text would match.
  if (op.on_other_thread) return false;
  // An exception from Python code in a custom op has no text while it passes through C++.
  if (failure.state == State::kFailed)
    return is_last_of_thread(capture, op) && operator_of(capture, op).effect == Effect::kExternal;
  // The job printed the error itself and exited, or an uncaught C++ exception aborted the job.
  if (exited) return failure.causes.empty() && is_last_work(capture, op);
  return is_last_of_thread(capture, op) && failure.state == State::kSignalled &&
         failure.code == SIGABRT;
}

void mark_fatal_op(Capture& capture, const Failure& failure) {
  auto op = std::find_if(capture.ops.rbegin(), capture.ops.rend(),
                         [&](const Op& candidate) { return died_of(capture, candidate, failure); });
  if (op == capture.ops.rend()) return;
  op->ending = Ending::kRaised;
  // Only the order of events links this exit to the error. The fact makes the diagnosis say so.
  if (failure.state == State::kExited && failure.causes.empty() && !failure.blames_pending_error)
    capture.facts.try_emplace(std::string(facts::kContinuedAfterError), reported_by(failure));
  // An error inside a custom op ends the op that raised it, and then the custom op.
  const auto inner = std::next(op);
  if (operator_of(capture, *op).effect == Effect::kExternal && inner != capture.ops.rend() &&
      died_of(capture, *inner, failure)) {
    inner->ending = Ending::kRaised;
  }
}

// Returns how the end of the process looked from outside, and the signal if there was one.
std::pair<ProcessEnd::Kind, int> seen_from_outside(const Failure& failure) {
  const auto& wait_status = failure.wait_status;
  using enum ProcessEnd::Kind;
  switch (failure.state) {
    case State::kFailed: return {kException, 0};
    case State::kClean:
    case State::kExited: return {kExit, 0};
    case State::kSignalled: return {kSignal, failure.code};
    default: break;
  }
  if (failure.hang) return {kStopped, 0};
  if (!wait_status) return {kVanished, 0};
  return WIFSIGNALED(*wait_status) ? std::pair(kSignal, WTERMSIG(*wait_status))
                                   : std::pair(kExit, 0);
}

}  // namespace

void add_ending(Capture& capture, const Failure& failure) {
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) capture.facts[std::string(key)] = value;
  };
  put(facts::kReported, reported_by(failure));
  put(facts::kTraceback, failure.traceback);
  put(facts::kUncaught, failure.uncaught);
  put(facts::kDeviceError, failure.device_error);
  put(facts::kFailedAt,
      std::to_string(failure.pending_error ? failure.pending_error->at : failure.at));
  put(facts::kContinuedAfterError, failure.later_ending);
  if (failure.ended_first) put(facts::kEndedFirst, "1");
  put(facts::kCrashedThread, failure.crashed_thread);
  if (failure.hang && failure.hang->stalled) put(facts::kStalled, "1");
  if (failure.hang && failure.hang->device_behind) put(facts::kDeviceBehind, "1");
  if (failure.started_at != 0) {
    put(facts::kStartedAt, std::to_string(failure.started_at));
    put(facts::kLastSeenAt, std::to_string(failure.last_seen_at));
  }
  put(facts::kMemory, failure.memory);
  if (failure.wait_status) put(facts::kMemory, recorder::describe_host_peak(RUSAGE_CHILDREN));
  std::istringstream set_up(failure.set_up);
  for (std::string key, value; std::getline(set_up, key, '=') && std::getline(set_up, value);)
    put(key, value);

  mark_fatal_op(capture, failure);
  const auto [seen, signal] = seen_from_outside(failure);
  const auto kind = !failure.capture_request                         ? seen
                    : failure.capture_request->is_non_finite_event() ? ProcessEnd::Kind::kNonFinite
                                                                     : ProcessEnd::Kind::kUnknown;
  classify_end(capture, kind, signal, failure.devices_checked);
}

}  // namespace torchrepro::collector

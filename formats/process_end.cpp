#include "formats/process_end.h"

#include <algorithm>
#include <csignal>

#include "base/signals.h"
#include "formats/facts.h"

namespace torchrepro {
namespace {

using Kind = ProcessEnd::Kind;

// Joins the job's error text and the text of the op that raised. Both are needed, because a
// framework may have wrapped the op's error in another exception.
std::string error_text(const Capture& capture) {
  auto text = fact(capture, facts::kReported) + "\n" + fact(capture, facts::kUncaught);
  if (const auto thread = fact(capture, facts::kCrashedThread); !thread.empty())
    text += "\n" + thread;
  for (const auto& op : capture.ops) {
    if (op.ending == Ending::kRaised) text += "\n" + op.error;
  }
  return text;
}

Kind kind_of_end(const Capture& capture, Kind seen, const std::string& text) {
  const auto is = [&](ErrorKind kind) { return is_error_of_kind(text, kind); };
  if (seen == Kind::kVanished) return seen;
  // A dataset may use connections and child processes. Their errors are failures of this process.
  if (!capture.facts.contains(facts::kLoadError)) {
    const bool is_rank = capture.facts.contains(facts::kRank);
    // A process that calls collectives is not a launcher, so its failed child was only a helper.
    if (is(ErrorKind::kChildFailed) && (!is_rank || capture.collectives.empty()))
      return Kind::kChildFailed;
    // A rank that cleans up after an op's error may then time out waiting for the other ranks.
    if (is_rank && !has_own_op_error(capture)) {
      if (is(ErrorKind::kPeerTimeout)) return Kind::kPeerTimeout;
      if (is(ErrorKind::kLostPeer)) return Kind::kLostPeer;
    }
    // By convention, a handler of SIGTERM exits with 143.
    if (is(ErrorKind::kTerminated) || (is_rank && text.starts_with("exit code 143")))
      return Kind::kStopped;
  }
  if (capture.facts.contains(facts::kDeviceError)) return Kind::kDeviceFault;
  if (is_out_of_memory(kind_of_error(text))) return Kind::kOutOfMemory;
  if (is(ErrorKind::kDeviceFault)) return Kind::kDeviceFault;
  if (capture.facts.contains(facts::kWatchesNan) && is(ErrorKind::kNonFinite))
    return Kind::kNonFinite;
  return seen;
}

}  // namespace

void classify_end(Capture& capture, Kind seen, int signal, bool devices_checked) {
  for (auto& op : capture.ops) op.error_kind = kind_of_error(op.error);
  const auto text = error_text(capture);
  capture.end = {kind_of_end(capture, seen, text), kind_of_error(text), signal,
                 devices_checked && !capture.facts.contains(facts::kDeviceError)};
}

void classify_stored_end(Capture& capture) {
  const auto reported = fact(capture, facts::kReported);
  // The releases that stored no ProcessEnd checked the devices after each exception.
  const bool checked = capture.facts.contains(facts::kTraceback);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (reported == signal_name(signal))
      return classify_end(capture, Kind::kSignal, signal, checked);
  }
  classify_end(capture,
               reported.empty()                     ? Kind::kUnknown
               : reported == kEndedAbruptly         ? Kind::kVanished
               : reported.starts_with("exit code ") ? Kind::kExit
                                                    : Kind::kException,
               0, checked);
}

bool is_secondary_failure(const Capture& capture) {
  switch (capture.end.kind) {
    case Kind::kChildFailed:
    case Kind::kLostPeer:
    case Kind::kPeerTimeout: return true;
    case Kind::kStopped:
    case Kind::kVanished:
      return capture.facts.contains(facts::kRank) && !capture.facts.contains(facts::kEndedFirst) &&
             !has_own_op_error(capture);
    default: return false;
  }
}

bool is_non_op_error(const Capture& capture) {
  const auto is_fatal = [](const Op& op) {
    return op.ending == Ending::kRaised ||
           (op.ending == Ending::kUnfinished && !op.on_other_thread);
  };
  return (capture.end.kind == Kind::kException || capture.end.kind == Kind::kExit) &&
         capture.end.error == ErrorKind::kOther && std::ranges::none_of(capture.ops, is_fatal);
}

bool has_own_op_error(const Capture& capture) {
  return std::ranges::any_of(capture.ops, [&](const Op& op) {
    return raised_by_itself(op) && operator_of(capture, op).effect != Effect::kExternal;
  });
}

std::string device_error_text(const Capture& capture) {
  return error_text(capture) + "\n" + fact(capture, facts::kDeviceError);
}

bool met_illegal_address(const Capture& capture) {
  return is_error_of_kind(device_error_text(capture), ErrorKind::kIllegalAddress);
}

bool raised_by_itself(const Op& op) {
  return op.ending == Ending::kRaised && op.error_kind != ErrorKind::kDeviceFault &&
         !is_out_of_memory(op.error_kind);
}

bool may_be_device_fault(const Capture& capture) {
  return !capture.end.devices_healthy || capture.end.error == ErrorKind::kDeviceFault;
}

}  // namespace torchrepro

#include "recorder/harvest/ending.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/signals.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "formats/python_error_text.h"
#include "ops/moves.h"
#include "ops/names.h"
#include "recorder/exit_handlers.h"

namespace torchrepro::harvest {
namespace {

using journal::State;

std::string text_of(const journal::FailureTexts::Text& text) {
  return {text.data(), ::strnlen(text.data(), text.size())};
}

std::string reported_by(const journal::Header& header, std::optional<int> wait_status) {
  const auto exited = [](int code) { return fmt::format("exit code {}", code); };
  switch (header.state) {
    case State::kFailed: return text_of(header.failure_texts.reported);
    case State::kExited: {
      const auto cause = first_line(text_of(header.failure_texts.causes));
      return exited(header.code) + (cause.empty() ? "" : ", after " + cause);
    }
    case State::kSignalled: return signal_name(header.code);
    default: break;
  }
  if (!wait_status) return std::string(kEndedAbruptly);
  return WIFSIGNALED(*wait_status) ? signal_name(WTERMSIG(*wait_status))
                                   : exited(WEXITSTATUS(*wait_status));
}

// Whether only cleanup came after the op, such as moving a model off its device.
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

bool died_of(const Capture& capture, const Op& op, const journal::Header& header) {
  if (op.ending != Ending::kCaught) return false;
  const auto message = with_python_type_names(first_line(op.error));
  const auto causes = with_python_type_names(text_of(header.failure_texts.causes));
  const bool exited = header.state == State::kExited;
  if ((header.state == State::kFailed || exited) && !message.empty() &&
      causes.find(message) != std::string::npos) {
    return true;
  }
  // Another thread's error reaches this one only by being raised again, with its text.
  if (op.on_other_thread) return false;
  // An exception from Python code in a custom op has no text while it passes through C++.
  if (header.state == State::kFailed)
    return is_last_of_thread(capture, op) && operator_of(capture, op).effect == Effect::kExternal;
  // The job reported the error in its own way, or an uncaught C++ exception aborted it.
  if (exited) return causes.empty() && is_last_work(capture, op);
  return is_last_of_thread(capture, op) && header.state == State::kSignalled &&
         header.code == SIGABRT;
}

void mark_fatal_op(Capture& capture, const journal::Header& header) {
  auto op = std::find_if(capture.ops.rbegin(), capture.ops.rend(),
                         [&](const Op& candidate) { return died_of(capture, candidate, header); });
  if (op == capture.ops.rend()) return;
  op->ending = Ending::kRaised;
  // An error inside a custom op ends the op that raised it, and then the custom op.
  const auto inner = std::next(op);
  if (operator_of(capture, *op).effect == Effect::kExternal && inner != capture.ops.rend() &&
      died_of(capture, *inner, header)) {
    inner->ending = Ending::kRaised;
  }
}

// How the process ended, and the signal if there was one.
std::pair<ProcessEnd::Kind, int> seen_from_outside(const journal::Header& header,
                                                   std::optional<int> wait_status) {
  using enum ProcessEnd::Kind;
  switch (header.state) {
    case State::kFailed: return {kException, 0};
    case State::kExited: return {kExit, 0};
    case State::kSignalled: return {kSignal, header.code};
    default: break;
  }
  if (!wait_status) return {kVanished, 0};
  return WIFSIGNALED(*wait_status) ? std::pair(kSignal, WTERMSIG(*wait_status))
                                   : std::pair(kExit, 0);
}

}  // namespace

void add_ending(Capture& capture, const journal::Header& header, std::optional<int> wait_status,
                std::chrono::system_clock::time_point gone) {
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) capture.facts[std::string(key)] = value;
  };
  put(facts::kReported, reported_by(header, wait_status));
  put(facts::kTraceback, text_of(header.failure_texts.traceback));
  put(facts::kUncaught, text_of(header.failure_texts.uncaught));
  put(facts::kDeviceError, text_of(header.failure_texts.device_error));
  put(facts::kFailedAt,
      std::to_string(header.failed_at != 0
                         ? header.failed_at
                         : std::chrono::nanoseconds(gone.time_since_epoch()).count()));
  put(facts::kMemory, text_of(header.failure_texts.memory));
  if (wait_status) put(facts::kMemory, recorder::describe_host_peak(RUSAGE_CHILDREN));
  std::istringstream set_up(text_of(header.failure_texts.set_up));
  for (std::string key, value; std::getline(set_up, key, '=') && std::getline(set_up, value);)
    put(key, value);
  if (header.ops_dropped > 0) put(facts::kOpsDropped, std::to_string(header.ops_dropped));

  mark_fatal_op(capture, header);
  const auto [seen, signal] = seen_from_outside(header, wait_status);
  classify_end(capture, seen, signal, header.state == State::kFailed);
}

}  // namespace torchrepro::harvest

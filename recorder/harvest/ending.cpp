#include "recorder/harvest/ending.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <sstream>

#include "formats/facts.h"
#include "formats/signals.h"
#include "formats/text.h"

namespace torchrepro::harvest {
namespace {

using journal::State;

std::string text_of(const journal::LastWords::Text& text) {
  return {text.data(), ::strnlen(text.data(), text.size())};
}

std::string reported_by(const journal::Header& header, std::optional<int> wait_status) {
  const auto exited = [](int code) { return fmt::format("exit code {}", code); };
  switch (header.state) {
    case State::kFailed: return text_of(header.last_words.reported);
    case State::kExited: return exited(header.code);
    case State::kSignalled: return signal_name(header.code);
    default: break;
  }
  if (!wait_status) return "killed or ended abruptly (SIGKILL, SIGTERM or os._exit)";
  return WIFSIGNALED(*wait_status) ? signal_name(WTERMSIG(*wait_status))
                                   : exited(WEXITSTATUS(*wait_status));
}

bool died_of(const Capture& capture, const Op& op, const journal::Header& header) {
  if (op.ending != Ending::kCaught) return false;
  const bool last = &op == &capture.ops.back();
  if (header.state == State::kFailed) {
    const auto message = first_line(op.error);
    if (!message.empty() && text_of(header.last_words.causes).find(message) != std::string::npos) {
      return true;
    }
    // An exception from Python code in a custom op has no text while it passes through C++.
    return last && operator_of(capture, op).effect == Effect::kExternal;
  }
  // The job reported the error in its own way, or an uncaught C++ exception aborted it.
  return last && (header.state == State::kExited ||
                  (header.state == State::kSignalled && header.code == SIGABRT));
}

}  // namespace

void add_ending(Capture& capture, const journal::Header& header, std::optional<int> wait_status) {
  const auto put = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) capture.facts[std::string(key)] = value;
  };
  const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
  put(facts::kReported, reported_by(header, wait_status));
  put(facts::kTraceback, text_of(header.last_words.traceback));
  put(facts::kDeviceError, text_of(header.last_words.device_error));
  put(facts::kFailedAt, std::to_string(header.failed_at != 0 ? header.failed_at : now.count()));
  put(facts::kMemory, text_of(header.last_words.memory));
  if (rusage usage{}; wait_status && ::getrusage(RUSAGE_CHILDREN, &usage) == 0) {
    put(facts::kMemory, fmt::format("host: {} at the peak", format_size(usage.ru_maxrss * 1024)));
  }
  std::istringstream set_up(text_of(header.last_words.set_up));
  for (std::string key, value; std::getline(set_up, key, '=') && std::getline(set_up, value);)
    put(key, value);
  if (header.ops_dropped > 0) put(facts::kOpsDropped, std::to_string(header.ops_dropped));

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

}  // namespace torchrepro::harvest

#include "recorder/collector/failure.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <ranges>

#include "base/signals.h"
#include "base/text.h"
#include "formats/process_end.h"
#include "formats/python_error_text.h"
#include "recorder/collector/decoder.h"

namespace torchrepro::collector {
namespace {

using journal::PendingError;
using journal::State;
using journal::text_of;

// Returns whether the traceback includes the line of the pending error. Two ops may give the same
// message, and the job may have survived the first.
bool traceback_includes(const std::string& traceback, const JournalReader& journal,
                        const PendingError& error) {
  if (traceback.empty() || error.frame == 0) return true;
  Capture scratch;
  const uint32_t id = Decoder(journal, scratch).frame(error.frame);
  const Frame& frame = scratch.frames[id - 1];
  return traceback_has_line(traceback, frame.file, frame.line);
}

// Handles a process that ended without giving a reason, by looking for an error that the process
// caught in its last step.
void find_error_before_silent_exit(const JournalReader& journal, Failure& failure) {
  const bool exited =
      failure.state == State::kExited || (failure.wait_status && WIFEXITED(*failure.wait_status));
  const auto errors = journal.pending_errors();
  for (const auto& error : std::views::reverse(errors)) {
    // Another thread's error counts only if that thread died of the error, or was seen handling it.
    const bool of_other_thread = failure.thread != 0 && error.thread != failure.thread;
    if (error.kind != PendingError::Kind::kOp || error.continued ||
        (of_other_thread && error.exception == 0)) {
      continue;
    }
    // Libraries try ops and catch the errors on purpose, but never with a bad label or index.
    const bool was_last_op = !error.left_handler && (exited || failure.was_idle) &&
                             error.thread == std::max(failure.thread, journal::kMainThread);
    const bool in_handler = !error.left_handler && error.exception != 0;
    if (!in_handler && !was_last_op && !error.checks_operand) continue;
    failure.pending_error = error;
    failure.blames_pending_error = true;
    if (!in_handler || !exited || of_other_thread) failure.later_ending = reported_by(failure);
    return;
  }
}

}  // namespace

Failure read_failure(const JournalReader& journal, int64_t gone, std::optional<int> wait_status) {
  const auto& header = journal.header();
  const auto& texts = header.failure_texts;
  return {header.state,
          header.code,
          wait_status,
          header.failed_at != 0 ? header.failed_at : gone,
          header.failed_thread,
          header.failed_exception,
          header.devices_checked,
          text_of(texts.reported),
          text_of(texts.traceback),
          text_of(texts.causes),
          text_of(texts.uncaught),
          text_of(texts.device_error),
          text_of(texts.memory),
          text_of(texts.set_up),
          text_of(header.crashed_thread)};
}

std::string reported_by(const Failure& failure) {
  const auto exited = [](int code) { return fmt::format("exit code {}", code); };
  switch (failure.state) {
    case State::kFailed: return failure.reported;
    case State::kClean: return std::string(kFinished);
    case State::kExited: {
      const auto cause = first_line(failure.causes);
      return exited(failure.code) + (cause.empty() ? "" : ", after " + cause);
    }
    case State::kSignalled: return signal_name(failure.code);
    default: break;
  }
  if (const auto& hang = failure.hang) {
    return fmt::format("{}no op for {} s",
                       hang->signal != 0 ? signal_name(hang->signal) + ", with " : "",
                       hang->idle_seconds);
  }
  const auto& status = failure.wait_status;
  if (!status) return std::string(kEndedAbruptly);
  return WIFSIGNALED(*status) ? signal_name(WTERMSIG(*status)) : exited(WEXITSTATUS(*status));
}

std::optional<PendingError> find_named_error(const JournalReader& journal, const Failure& failure) {
  std::optional<PendingError> found;
  size_t deepest = 0;  // The causes are listed from the last exception to the first.
  for (const auto& error : journal.pending_errors()) {
    const auto at = find_op_error(failure.causes, text_of(error.message));
    if (!at || *at < deepest ||
        (error.continued && !traceback_includes(failure.traceback, journal, error))) {
      continue;
    }
    found = error;
    deepest = *at;
  }
  return found;
}

std::optional<PendingError> find_error_in_handling(const JournalReader& journal) {
  const auto errors = journal.pending_errors();
  const auto found = std::find_if(errors.rbegin(), errors.rend(), [](const PendingError& error) {
    return error.kind == PendingError::Kind::kOp && !error.continued && !error.left_handler &&
           (error.thread == journal::kMainThread || error.checks_operand);
  });
  return found != errors.rend() ? std::optional(*found) : std::nullopt;
}

std::optional<PendingError> find_device_fault(const JournalReader& journal) {
  const auto errors = journal.pending_errors();
  const auto found =
      std::ranges::find(errors, PendingError::Kind::kDeviceFault, &PendingError::kind);
  return found != errors.end() ? std::optional(*found) : std::nullopt;
}

void find_pending_error(const JournalReader& journal, Failure& failure) {
  if (failure.state == State::kClean) return;
  const bool has_causes = !failure.causes.empty() &&
                          (failure.state == State::kFailed || failure.state == State::kExited);
  if (const auto fault = find_device_fault(journal)) {
    if (!has_causes || is_error_of_kind(failure.causes, ErrorKind::kDeviceFault)) {
      failure.pending_error = fault;
      failure.blames_pending_error = true;
      return;
    }
    // The device fault gets a separate capture.
    failure.follows_fault = true;
    failure.device_error.clear();
    failure.devices_checked = false;
  }
  if (!has_causes) {
    // A crash is caused by whatever ran last, and not by an earlier error.
    if (failure.state != State::kSignalled) find_error_before_silent_exit(journal, failure);
    return;
  }
  failure.pending_error = find_named_error(journal, failure);
  for (const auto& error : journal.pending_errors()) {
    if (!failure.pending_error && error.exception != 0 && error.exception == failure.exception)
      failure.pending_error = error;
  }
}

Failure survived_fault(const JournalReader& journal, const PendingError& fault) {
  const Failure header = read_failure(journal, fault.at, std::nullopt);
  return {.state = State::kFailed,
          .at = fault.at,
          .devices_checked = true,
          .reported = first_line(text_of(fault.message)),
          .device_error = header.device_error,
          .memory = header.memory,
          .set_up = header.set_up,
          .pending_error = fault,
          .blames_pending_error = true,
          .later_ending = "later"};
}

}  // namespace torchrepro::collector

#pragma once

#include <optional>
#include <string>

#include "recorder/collector/causes/stalled_threads.h"
#include "recorder/collector/journal_reader.h"

// Works out which error a process died of, and thus which of the journal's events go into the
// capture. The Collector calls these functions in its own process.
namespace torchrepro::collector {

// Everything that the collector knows about the event that a capture is written for.
struct Failure {
  // Describes a process that has stopped running ops, but has not ended.
  struct Hang {
    int signal = 0;  // The signal that asked the job to stop, or 0.
    int64_t idle_seconds = 0;
    bool stalled = false;  // See facts::kStalled and facts::kDeviceBehind.
    bool device_behind = false;
    bool uses_device = false;
    std::optional<StalledThreads>
        threads;  // Set if the process has stopped inside its training loop.
  };

  journal::State state = journal::State::kRunning;
  int code = 0;
  std::optional<int> wait_status;  // Known only for the process that `record` started.
  int64_t at = 0;                  // Nanoseconds since 1970.
  uint32_t thread = 0;
  uint64_t exception = 0;
  bool devices_checked = false;

  // These texts are copied from the journal's header: see journal::FailureTexts.
  std::string reported;
  std::string traceback;
  std::string causes;
  std::string uncaught;
  std::string device_error;
  std::string memory;
  std::string set_up;
  std::string crashed_thread;

  // The error whose events go into the capture. Without one, the latest events are used.
  std::optional<journal::PendingError> pending_error;
  // The pending error's op is to blame, although no text of the failure quotes its error.
  bool blames_pending_error = false;
  // The value of facts::kContinuedAfterError. Empty unless the job continued after the error.
  std::string later_ending;
  bool ended_first = false;
  bool follows_fault = false;  // The job caught a device fault earlier, and this is another error.
  // If this is set, the request's events go into the capture.
  std::optional<journal::CaptureRequest::Details> capture_request;
  std::optional<Hang> hang;
  bool was_idle = false;  // The process had run no op for some time when it was killed.
  int64_t started_at = 0;
  int64_t last_seen_at = 0;
};

// Reads the failure from the journal's header. `gone` is used as its time if the header has none.
Failure read_failure(const JournalReader& journal, int64_t gone, std::optional<int> wait_status);

// Returns a short description of the failure, such as "exit code 1" or an exception's message.
std::string reported_by(const Failure& failure);

// Sets `failure.pending_error` if one of the journal's pending errors caused the failure, or may
// have.
void find_pending_error(const JournalReader& journal, Failure& failure);

// Returns the pending error whose message appears in the failure's exception or in one of its
// causes. The journal may belong to another process, since a pool raises its worker's error again
// in the parent.
std::optional<journal::PendingError> find_named_error(const JournalReader& journal,
                                                      const Failure& failure);

// Returns the latest error of an op after which the op's thread has run ops only inside exception
// handlers.
std::optional<journal::PendingError> find_error_in_handling(const JournalReader& journal);

// Returns the earliest pending error that has killed a device's context.
std::optional<journal::PendingError> find_device_fault(const JournalReader& journal);

// Describes a device fault as a Failure, for a process that still runs or has exited with 0.
Failure survived_fault(const JournalReader& journal, const journal::PendingError& fault);

}  // namespace torchrepro::collector

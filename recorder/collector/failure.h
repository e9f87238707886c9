#pragma once

#include <optional>
#include <string>

#include "recorder/collector/journal_reader.h"

// Works out which error a process died of, and so which of its journal's events make its capture.
// The Collector calls it in its own process.
namespace torchrepro::collector {

struct Failure {
  // For a process that had stopped running ops, and had not ended.
  struct Hang {
    int signal = 0;  // That asked the job to stop, if any did.
    int64_t idle_seconds = 0;
    bool stalled = false;  // These two are as in formats/facts.h.
    bool device_behind = false;
  };

  journal::State state = journal::State::kRunning;
  int code = 0;
  std::optional<int> wait_status;  // Known only for the command's own process.
  int64_t at = 0;                  // Nanoseconds since 1970.
  uint32_t thread = 0;
  uint64_t exception = 0;
  bool devices_checked = false;

  // As in journal::FailureTexts.
  std::string reported;
  std::string traceback;
  std::string causes;
  std::string uncaught;
  std::string device_error;
  std::string memory;
  std::string set_up;
  std::string crashed_thread;

  std::optional<journal::PendingError> kept;  // Without it, the latest events make the capture.
  bool blames_pending_error = false;          // Its op is to blame, though no text names its error.
  std::string went_on;                        // See facts::kWentOn.
  bool ended_first = false;
  bool follows_fault = false;  // The job caught a device fault earlier, and this is another error.
  std::optional<journal::CaptureRequest::Details> alarm;  // Its events then make the capture.
  std::optional<Hang> hang;
  bool was_idle = false;  // The process had run no op for some time when it was killed.
  int64_t started_at = 0;
  int64_t last_seen_at = 0;
};

// What the header says. `gone` stands for the time of the failure if it says none.
Failure read_failure(const JournalReader& journal, int64_t gone, std::optional<int> wait_status);

// The failure in a line or a few, such as "exit code 1" or an exception's message.
std::string reported_by(const Failure& failure);

// Sets `kept`, if the failure is or may follow from an error that this journal has kept.
void find_pending_error(const JournalReader& journal, Failure& failure);

// The kept error whose message the failure's exception carries, or one of its causes. The journal
// may be another process's: a pool raises its worker's error again in the parent.
std::optional<journal::PendingError> find_named_error(const JournalReader& journal,
                                                      const Failure& failure);

// The latest error of an op after which its thread has run ops only inside exception handlers.
std::optional<journal::PendingError> find_error_in_handling(const JournalReader& journal);

std::optional<journal::PendingError> find_device_fault(const JournalReader& journal);

// For a process that lives on, or has exited with 0, after this device fault.
Failure survived_fault(const JournalReader& journal, const journal::PendingError& fault);

}  // namespace torchrepro::collector

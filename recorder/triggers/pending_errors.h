#pragma once

#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Retains the events that led up to each recent error. Whether an error ends the job shows only
// later, after `finally` blocks, handlers and other threads have run more ops. The collector then
// picks the error that did end the job. The Recording calls this class under the recording's lock.
class PendingErrors {
 public:
  using Kind = journal::PendingError::Kind;

  struct CallSite {
    uint32_t thread = 0;
    uint32_t frame = 0;
  };

  explicit PendingErrors(Journal& journal) : journal_(journal) {}

  // Retains the latest events for an error that has just been raised.
  void add(Kind kind, CallSite site, std::string_view message, bool checks_operand = false);

  // Extends the events of the thread's newest error to the present, for a custom op that fails
  // because an op inside it has raised. Returns false if no such error has an id above `last_id`.
  bool extend(uint32_t thread, uint64_t last_id);
  [[nodiscard]] uint64_t last_id() const { return last_id_; }

  // Call this before each op, with the exception that the op's thread is handling, or 0. Returns
  // true if that exception has no pending error yet. The caller must then call `add_handled`.
  bool note_op(CallSite site, uint64_t exception) {
    return (exception != 0 || watching_) && follow(site, exception);
  }
  void add_handled(uint32_t thread, uint64_t exception);

  // Notes that this thread has ended a step, and so has continued after its errors.
  void note_step(uint32_t thread);

  // Returns whether the text contains the message of a pending error.
  [[nodiscard]] bool any_named_in(const std::string& text) const;

  // Drops errors while their events take too much room. The least likely to end the job go first.
  void trim();
  void clear();

 private:
  using Error = journal::PendingError;

  [[nodiscard]] std::span<Error> entries() const { return journal_.header().pending_errors; }
  [[nodiscard]] Error* least_needed() const;
  bool follow(CallSite site, uint64_t exception);
  void put(Error error);
  void remove(Error& error);

  Journal& journal_;
  uint64_t last_id_ = 0;
  bool watching_ = false;  // A later op may change what is known about some error.
};

}  // namespace torchrepro::recorder

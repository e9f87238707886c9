#pragma once

#include "recorder/journal/journal.h"

namespace torchrepro::recorder {

// Keeps the events that led up to each recent error. Whether an error ends the job shows only
// later, after `finally` blocks, handlers and other threads have run ops of their own. The
// collector then picks the one that did. Called under the recording's lock.
class PendingErrors {
 public:
  using Kind = journal::PendingError::Kind;

  struct Place {
    uint32_t thread = 0;
    uint32_t frame = 0;
  };

  explicit PendingErrors(Journal& journal) : journal_(journal) {}

  // Keeps the latest events for an error that has just been raised.
  void add(Kind kind, Place place, std::string_view message, bool checks_operand = false);

  // For a custom op that ends because an op inside it has raised: lets that error's events go on to
  // here. Returns false if no error is kept with an id above `last_id`.
  bool extend(uint32_t thread, uint64_t last_id);
  [[nodiscard]] uint64_t last_id() const { return last_id_; }

  // Call before each op, with the exception that its thread is handling, or 0. Returns whether
  // nothing is kept for that exception yet, in which case `add_handled` is due.
  bool note_op(Place place, uint64_t exception) {
    return (exception != 0 || watching_) && follow(place, exception);
  }
  void add_handled(uint32_t thread, uint64_t exception);

  void note_step(uint32_t thread);

  // Whether the text holds the message of an op's error that is kept.
  [[nodiscard]] bool any_named_in(const std::string& text) const;

  // Gives up errors, the least likely to end the job first, while they take too much room.
  void trim();
  void clear();

 private:
  using Error = journal::PendingError;

  [[nodiscard]] std::span<Error> entries() const { return journal_.header().pending_errors; }
  [[nodiscard]] Error* least_needed() const;
  bool follow(Place place, uint64_t exception);
  void put(Error error);
  void remove(Error& error);

  Journal& journal_;
  uint64_t last_id_ = 0;
  bool watching_ = false;  // A later op may change what is known of some error.
};

}  // namespace torchrepro::recorder

#include "recorder/triggers/pending_errors.h"

#include <algorithm>

#include "base/assertion.h"
#include "formats/python_error_text.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::recorder {
namespace {

using Error = journal::PendingError;

// Beyond this size only one error stays, and only while the job has not continued after it.
constexpr int64_t kMostHeldBytes = 64 << 20;

void set_id(Error& error, uint64_t id) { std::atomic_ref(error.id).store(id); }

}  // namespace

void PendingErrors::add(Kind kind, CallSite site, std::string_view message, bool checks_operand) {
  const auto is_device_fault = [](const Error& earlier) {
    return earlier.id != 0 && earlier.kind == Kind::kDeviceFault;
  };
  assert_that(kind != Kind::kDeviceFault || std::ranges::none_of(entries(), is_device_fault),
              "at most one device fault is pending");
  Error error{
      .thread = site.thread, .frame = site.frame, .kind = kind, .checks_operand = checks_operand};
  journal::put_text(error.message, message);
  for (Error& earlier : entries()) {
    if (earlier.id != 0 && earlier.kind == Kind::kOp && earlier.frame == error.frame &&
        earlier.thread == error.thread && earlier.message == error.message) {
      remove(earlier);
    }
  }
  put(error);
}

void PendingErrors::add_handled(uint32_t thread, uint64_t exception) {
  assert_that(exception != 0, "a handled exception has an identity");
  put({.exception = exception, .thread = thread, .kind = Kind::kOther});
}

void PendingErrors::put(Error error) {
  const auto free = std::ranges::find(entries(), 0, &Error::id);
  Error* slot = free != entries().end() ? &*free : least_needed();
  assert_that(slot != nullptr, "some pending error can make room");
  Error& entry = *slot;
  remove(entry);
  error.events = journal_.latest_events();
  error.at = time_now();
  entry = error;
  set_id(entry, ++last_id_);
  watching_ = true;
}

void PendingErrors::remove(Error& error) {
  set_id(error, 0);
  journal_.free_unneeded();
}

bool PendingErrors::extend(uint32_t thread, uint64_t last_id) {
  for (Error& error : entries()) {
    if (error.id != last_id_ || error.id <= last_id || error.thread != thread ||
        error.kind == Kind::kOther || error.left_handler) {
      continue;
    }
    const auto latest = journal_.latest_events();
    error.events.last_position = latest.last_position;
    error.events.last_used = latest.last_used;
    return true;
  }
  return false;
}

bool PendingErrors::follow(CallSite site, uint64_t exception) {
  bool is_pending = exception == 0;
  watching_ = false;
  for (Error& error : entries()) {
    if (error.id == 0 || error.kind == Kind::kDeviceFault) continue;
    if (error.thread == site.thread) {
      if (error.kind == Kind::kOther && exception == 0) {
        remove(error);
        continue;
      }
      error.continued |= site.frame != 0 && site.frame == error.frame;
      error.left_handler |= exception == 0;
      // The exception's identity is cleared, because Python reuses the address of a handled
      // exception.
      if (error.left_handler) {
        error.exception = 0;
      } else if (error.exception == 0) {
        error.exception = exception;
      }
      is_pending |= error.exception == exception;
    }
    watching_ |= !error.continued || !error.left_handler;
  }
  return !is_pending;
}

void PendingErrors::note_step(uint32_t thread) {
  for (Error& error : entries()) error.continued |= error.thread == thread;
}

bool PendingErrors::any_named_in(const std::string& text) const {
  return std::ranges::any_of(entries(), [&](const Error& error) {
    return error.id != 0 && find_op_error(text, journal::text_of(error.message));
  });
}

// Returns the error to drop next. The first and the last error stay longest: a job that collects
// results raises its first error, and a job that retries raises its last.
Error* PendingErrors::least_needed() const {
  std::vector<Error*> errors;
  for (Error& error : entries()) {
    if (error.id != 0 && error.kind != Kind::kDeviceFault) errors.push_back(&error);
  }
  if (std::ranges::any_of(errors, &Error::continued))
    std::erase_if(errors, [](const Error* error) { return !error->continued; });
  std::ranges::sort(errors, {}, &Error::id);
  return errors.empty() ? nullptr : errors[errors.size() > 2 ? 1 : 0];
}

void PendingErrors::trim() {
  while (journal_.held_bytes() > 0) {
    Error* error = least_needed();
    if (error == nullptr) return;
    const bool alone = std::ranges::count(entries(), 0, &Error::id) + 1 == std::ssize(entries());
    const int64_t most = alone && !error->continued
                             ? journal_.capacity() / 2
                             : std::min(kMostHeldBytes, journal_.capacity() / 4);
    if (journal_.held_bytes() <= most && journal_.room(Need::kNormal) > 0) return;
    remove(*error);
  }
}

void PendingErrors::clear() {
  for (Error& error : entries()) remove(error);
}

}  // namespace torchrepro::recorder

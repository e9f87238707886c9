#pragma once

#include <source_location>
#include <stdexcept>

// Checks of our own logic, for any code on any thread. They stay on in release builds. Input that
// comes from a user is never checked with these: that throws InputError.
namespace torchrepro {

// A bug in torchrepro. A command reports it as an internal error; the recorder warns and stops.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

// Throws InternalError with the caller's file and line, and what should have held.
[[noreturn]] void fail_assertion(const char* expected,
                                 std::source_location where = std::source_location::current());

inline void assert_that(bool holds, const char* expected,
                        std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]]
    fail_assertion(expected, where);
}

}  // namespace torchrepro

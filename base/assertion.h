#pragma once

#include <source_location>
#include <stdexcept>

// Assertions about torchrepro's own logic, for any code on any thread. They stay enabled in release
// builds. Never use them to check a user's input: throw InputError for that.
namespace torchrepro {

// A bug in torchrepro. A command reports it as an internal error, and the recorder warns and stops
// recording. An optional analysis in a child process gives no result, and logs the error under
// TORCHREPRO_DEBUG=1.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

// Throws InternalError with the caller's file and line, and what should have held.
[[noreturn]] void fail_assertion(const char* expected,
                                 std::source_location where = std::source_location::current());

// Throws InternalError unless `holds`. `expected` completes the sentence "expected that ...".
inline void assert_that(bool holds, const char* expected,
                        std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]]
    fail_assertion(expected, where);
}

}  // namespace torchrepro

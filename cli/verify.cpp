#include "replayer/analysis/verify/verify.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "cli/commands.h"
#include "minimizer/compiled_values.h"
#include "replayer/report/verify_text.h"

namespace torchrepro::cli {
namespace {

// A bar on a terminal, and otherwise a line now and then.
VerifyProgress progress_for(size_t ops, bool on_terminal) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::milliseconds interval(on_terminal ? 100 : 10'000);
  return [=, due = Clock::now() + (on_terminal ? 0 : 1) * interval](size_t done) mutable {
    constexpr size_t kWidth = 24;
    if (Clock::now() < due) return;
    due = Clock::now() + interval;
    if (on_terminal) {
      fmt::print(stderr, "\r\033[K[{:<{}}] op {} of {}", std::string(kWidth * done / ops, '#'),
                 kWidth, done, ops);
    } else {
      fmt::print(stderr, "torchrepro: at op {} of {}\n", done, ops);
    }
  };
}

}  // namespace

int verify_command(const CaptureFlags& flags, bool compiled) {
  const Capture capture = open_capture(flags);
  const bool on_terminal = ::isatty(STDERR_FILENO) != 0;
  const auto progress = progress_for(capture.ops.size(), on_terminal);
  const Verification found =
      compiled ? minimizer::verify_compiled(capture, flags.replay, python_program(), progress)
               : verify(capture, flags.replay, progress);
  if (on_terminal) std::fputs("\r\033[K", stderr);
  if (flags.json) {
    print_json(verification_json(capture, found, flags.replay.mode));
  } else {
    print(stdout, explain_verification(capture, found, flags.replay.mode, flags.capture));
  }
  if (found.wrong) return kFailure;
  return found.passed() ? kDone : kCannotTell;
}

}  // namespace torchrepro::cli

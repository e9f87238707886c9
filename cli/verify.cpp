#include "replayer/analysis/verify/verify.h"

#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/replay_progress.h"
#include "replayer/python_runner/compiled_values.h"
#include "replayer/report/verify_output.h"

namespace torchrepro::cli {
namespace {

constexpr const char* kVerifyNotes =
    R"(Runs each op of a step, and again in float64 from the same inputs. To get a step:
  torchrepro record --at-step 100 -- python train.py

Exits with 1 at the first difference that rounding cannot explain, 0 if there is none, and 125 if
it could check nothing. The codes suit `git bisect run`.)";

struct VerifyFlags : CaptureFlags {
  bool compiled = false;
};

int run_verify(const VerifyFlags& flags) {
  const Capture capture = open_capture(flags);
  ReplayProgress progress("verifying", ReplayProgress::InLogs::kShown);
  const ReplayOptions options = progress.attached_to(flags.replay);
  const Verification found =
      flags.compiled ? python_runner::verify_compiled(capture, options, python_program())
                     : verify(capture, options);
  progress.clear();
  if (flags.json) {
    print_json(verification_json(capture, found, flags.replay.mode));
  } else {
    std::fputs(describe_verification(capture, found, flags.replay.mode, flags.capture).c_str(),
               stdout);
  }
  if (found.wrong) return kFailure;
  return found.passed() ? kDone : kCannotTell;
}

}  // namespace

Command define_verify(CLI::App& parser) {
  const auto flags = std::make_shared<VerifyFlags>();
  parser.description("Find an op that returns wrong values")->footer(kVerifyNotes);
  add_capture_flags(parser, *flags);
  add_mode_flag(parser, *flags);
  add_load_flag(parser, *flags);
  parser
      .add_flag("--compiled", flags->compiled,
                "Check what torch.compile makes of each compiled graph")
      ->excludes("--mode");
  add_timeout_flag(parser, flags->replay.timeout, "Give up on a run that hangs (default: 3600)");
  return {[flags] { return run_verify(*flags); }};
}

}  // namespace torchrepro::cli

#include <algorithm>

#include "cli/capture_flags.h"
#include "cli/commands.h"
#include "cli/replay_progress.h"
#include "replayer/python_runner/compile_trial.h"
#include "replayer/report/compare_output.h"

namespace torchrepro::cli {
namespace {

int run_compare(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  ReplayProgress progress("replaying");
  Modes modes = replay_in_every_mode(capture, progress.attached_to(flags.replay));
  progress.clear();
  const auto has_failed = [](const auto& mode) {
    const Failed* failure = mode.second->replay.failure();
    return failure != nullptr && !failure->unnoticed;
  };
  if (std::ranges::none_of(modes.by_name(), has_failed)) {
    const python_runner::CompileTrial trial(capture, python_program());
    if (const auto found = trial.find(flags.replay, !modes.gpu.replay.lacks_gpu()))
      modes.compiled = found->trial;
  }
  const Verdict verdict = choose_verdict(capture, modes);
  if (flags.json) {
    print_json(comparison_json(capture, modes, verdict));
  } else {
    std::fputs(describe_comparison(capture, modes, verdict).c_str(), stdout);
  }
  return kDone;
}

}  // namespace

Command define_compare(CLI::App& parser) {
  const auto flags = std::make_shared<CaptureFlags>();
  parser.description("Replay in every mode, and say where the cause lies");
  add_capture_flags(parser, *flags);
  add_load_flag(parser, *flags);
  add_trust_flag(parser, *flags);
  add_timeout_flag(parser, flags->replay.timeout, "Give up on a replay that hangs (default: 3600)");
  return {[flags] { return run_compare(*flags); }};
}

}  // namespace torchrepro::cli

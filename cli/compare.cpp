#include <algorithm>

#include "cli/commands.h"
#include "minimizer/compile_trial.h"
#include "replayer/report/json.h"
#include "replayer/report/verdict_text.h"

namespace torchrepro::cli {

int compare_command(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  Modes modes = replay_in_every_mode(capture, flags.replay);
  const auto has_failed = [](const auto& mode) {
    const Failed* failure = mode.second->replay.failure();
    return failure != nullptr && !failure->unnoticed;
  };
  if (std::ranges::none_of(modes.by_name(), has_failed)) {
    const minimizer::CompileTrial trial(capture, python_program());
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

}  // namespace torchrepro::cli

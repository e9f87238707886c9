#include "cli/commands.h"
#include "report/json.h"
#include "report/verdict_text.h"

namespace torchrepro::cli {

int compare_command(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  const Modes modes = replay_in_every_mode(capture, flags.replay);
  const Verdict verdict = choose_verdict(capture, modes);
  if (flags.json) {
    print_json(comparison_json(capture, modes, verdict));
  } else {
    std::fputs(describe_comparison(capture, modes, verdict).c_str(), stdout);
  }
  return kDone;
}

}  // namespace torchrepro::cli

#include "cli/commands.h"
#include "cli/output.h"

namespace torchrepro::cli {

int replay_command(const CaptureFlags& flags) {
  const Capture capture = open_capture(flags);
  const Diagnosis diagnosis = diagnose(capture, flags.replay);
  if (flags.json) {
    print_json(replay_json(capture, diagnosis));
  } else {
    print(stdout, explain_replay(capture, diagnosis));
  }
  if (diagnosis.replay.failure() != nullptr) return kFailure;
  return std::holds_alternative<Passed>(diagnosis.replay.outcome) ? kDone : kCannotTell;
}

}  // namespace torchrepro::cli

#include "base/text.h"
#include "cli/commands.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/report/explanation.h"
#include "replayer/report/json.h"
#include "replayer/report/sample_text.h"

namespace torchrepro::cli {

int replay_command(const CaptureFlags& flags, int repeats) {
  const Capture capture = open_capture(flags);
  Diagnosis diagnosis;  // Of the first run that fails, or else of the last.
  int failures = 0;
  for (int run = 0; run < repeats; ++run) {
    if (failures == 0) diagnosis = diagnose(capture, flags.replay);
    const bool failed =
        (failures == 0 ? diagnosis.replay : replay_to_cause(capture, flags.replay)).failure() !=
        nullptr;
    failures += failed ? 1 : 0;
  }
  if (flags.json) {
    Json answer = replay_json(capture, diagnosis);
    answer["runs"] = repeats;
    answer["failures"] = failures;
    print_json(answer);
  } else {
    auto explanation = explain_replay(capture, diagnosis);
    explanation.add("Find all", describe_scan_command(capture, diagnosis, flags.capture));
    if (repeats > 1)
      explanation.lines.push_back(
          {"Repeated", count_of(failures, "failure") + " in " + count_of(repeats, "run")});
    print(stdout, explanation);
  }
  if (diagnosis.replay.failure() != nullptr) return kFailure;
  return diagnosis.replay.passed() ? kDone : kCannotTell;
}

}  // namespace torchrepro::cli

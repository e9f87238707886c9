#pragma once

#include <string>

#include "replayer/analysis/verdict.h"

// The words for each verdict of `compare`, which its text and its JSON share. Text from the capture
// is made safe to print.
namespace torchrepro {

struct VerdictText {
  // One of program, memory, compiler, device, cudnn, async, multi_device, environment and
  // not_reproduced. Several verdicts share each name.
  std::string name;
  std::string explanation;
  std::string next;
  bool rests_on_job_end = false;  // The evidence is how the job ended, and not a replay.
};

VerdictText describe_verdict(const Capture& capture, const Modes& modes, Verdict verdict);

}  // namespace torchrepro

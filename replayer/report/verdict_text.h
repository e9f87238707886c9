#pragma once

#include "replayer/analysis/verdict.h"
#include "replayer/report/layout.h"

// What `compare` says. Text from the capture is made safe to print.
namespace torchrepro {

struct VerdictText {
  // program, memory, device, cudnn, async, multi_device, environment or not_reproduced
  std::string name;
  std::string explanation;
  std::string next;
};

VerdictText describe_verdict(const Capture& capture, const Modes& modes, Verdict verdict);

// The table of modes, and then the verdict with its evidence.
std::string describe_comparison(const Capture& capture, const Modes& modes, Verdict verdict);

std::string describe_trial(const CompiledTrial& trial);

}  // namespace torchrepro

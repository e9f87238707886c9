#pragma once

#include "formats/sample_messages.h"
#include "replayer/analysis/advice.h"
#include "replayer/analysis/divergence.h"
#include "replayer/analysis/job_end.h"
#include "replayer/analysis/nan/non_finite_event.h"
#include "replayer/analysis/samples/origin.h"

// Runs the analyses on a capture, and gathers their findings for report/. They use child
// processes, so the rules of replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

struct Diagnosis {
  Mode mode = Mode::kCpu;
  Replay replay;
  JobEnd job;
  std::optional<NonFiniteEvent> alarm;
  // The rest is about the replay's failure, if it has one.
  Origin origin;
  Recomputation recomputation;
  std::optional<Failed> birth;  // Of the bad value, if that is a NaN or an inf.
  Advice advice = Advice::kNone;
  // What is wrong with the batch, if its samples may explain the job's failure.
  std::optional<BatchDefect> fault;
  const SampleFindings* findings = nullptr;  // The capture's, if they are about that fault.
};

// The result points into the capture.
Diagnosis diagnose(const Capture& capture, const ReplayOptions& options);

// For `record`, while the user waits. It looks for the failure among the saved operands, without
// running the model, unless the capture is of a NaN or an inf.
Diagnosis diagnose_quickly(const Capture& capture);

// Looks into the failure of a replay as diagnose_quickly does.
Diagnosis diagnose_quickly(const Capture& capture, const ReplayOptions& options, Replay replay);

// For a replay that has been made already. Its failure is not looked into.
Diagnosis diagnosis_of(const Capture& capture, Mode mode, Replay replay);

}  // namespace torchrepro

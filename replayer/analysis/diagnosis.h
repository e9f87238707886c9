#pragma once

#include "formats/sample_messages.h"
#include "replayer/analysis/advice.h"
#include "replayer/analysis/divergence.h"
#include "replayer/analysis/job_end.h"
#include "replayer/analysis/nan/non_finite_event.h"
#include "replayer/analysis/samples/origin.h"

// The entry point of the analyses. A command calls one of these functions with a capture, and
// passes the Diagnosis to replayer/report/. The analyses run in child processes, so the caller must
// follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

struct Diagnosis {
  Mode mode = Mode::kCpu;
  Replay replay;
  JobEnd job;
  std::optional<NonFiniteEvent> non_finite_event;
  // `origin`, `recomputation` and `first_nan` describe the replay's failure, if there is one.
  Origin origin;
  Recomputation recomputation;
  // If the bad element is a NaN or an inf, this names the op that produced it.
  std::optional<Failed> first_nan;
  Advice advice = Advice::kNone;
  // Says what is wrong with the batch, if the batch's samples may explain the job's failure.
  std::optional<BatchDefect> defect;
  // Points to the capture's sample findings, if they are about that batch defect.
  const SampleFindings* findings = nullptr;
};

// Says when the fault of a kernel that the recording shows takes the place of a replay's outcome.
enum class RecordedFault : uint8_t { kNever, kUnlessOpPasses, kAlways };

// Replays the capture in `options.mode`, and explains the failure. The result points into the
// capture.
Diagnosis diagnose(const Capture& capture, const ReplayOptions& options,
                   RecordedFault use = RecordedFault::kNever);

// Gives the quick diagnosis that `record` prints while the user waits. It looks for the failure in
// the saved checked operands, and replays the whole model only if the capture is of a NaN or an
// inf.
Diagnosis diagnose_quickly(const Capture& capture);

// Diagnoses with the short limits of `diagnose_quickly`, but runs every op whose inputs are known.
Diagnosis diagnose_with_model(const Capture& capture);

// Explains the failure of an existing replay. Unlike the other functions, it also searches for the
// samples in `options.mode`, and not on the CPU.
Diagnosis diagnose_in_mode(const Capture& capture, const ReplayOptions& options, Replay replay);

// Returns the options with those short limits.
ReplayOptions options_while_recording(const Capture& capture);

// Explains the failure of an existing replay, with the short limits of a quick diagnosis.
Diagnosis diagnose_quickly(const Capture& capture, const ReplayOptions& options, Replay replay);

// Wraps an existing replay in a Diagnosis, without tracing its failure or choosing advice.
Diagnosis diagnosis_of(const Capture& capture, Mode mode, Replay replay);

}  // namespace torchrepro

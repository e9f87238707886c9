#pragma once

#include "diagnosis/origin.h"
#include "replayer/replay.h"

namespace torchrepro {

struct Diagnosis {
  Mode mode = Mode::kCpu;
  Replay replay;
  Origin origin;
  std::optional<Failed> birth;  // Of the offending value, if that is a NaN or an inf.
};

Diagnosis diagnose(const Capture& capture, const ReplayOptions& options);

// From the witnesses alone, without running the model, unless `--nan` stopped the job. It finds a
// failure or it says nothing.
Diagnosis diagnose_quickly(const Capture& capture);

// The operand that holds a failure's offending element, if it has one.
std::optional<ops::CheckedOperand> operand_of(const Capture& capture, const Failed& failure);

// The op in which the job's error surfaced or the job died, if there is one.
const Op* last_op_of_job(const Capture& capture);

struct SavedBytes {
  int64_t saved = 0;
  int64_t unsaved = 0;
  int64_t unsaved_tensors = 0;
};

SavedBytes count_saved(const Capture& capture);

}  // namespace torchrepro

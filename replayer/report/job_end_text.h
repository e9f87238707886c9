#pragma once

#include "replayer/analysis/job_end.h"
#include "replayer/analysis/replay.h"
#include "replayer/report/layout.h"

// Lines about how a job ended and why a replay could not tell, for explanation.cpp and `compare`.
namespace torchrepro {

// "train.py:88  loss = ...", or an empty text.
std::string describe_where(const Capture& capture, const Op& op);

// Where the job's error came out, with no more blame than is certain.
void add_fatal_op(Explanation& explanation, const Capture& capture, const JobEnd& job);

// The tensors on the wrong device, those that held the memory, or the fault in the set-up.
void add_circumstances(Explanation& explanation, const Capture& capture, const JobEnd& job);

// "'target' of aten::nll_loss_forward was not saved, so it cannot be checked"
std::string describe_inconclusive(const Capture& capture, const Inconclusive& doubt, Mode mode);

// The line that made each tensor of a call that refused them.
void add_makers(Explanation& explanation, const Capture& capture, const JobEnd& job);

}  // namespace torchrepro

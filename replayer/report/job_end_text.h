#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// Renders how a job ended as terminal text, for report_text.cpp and `compare`.
namespace torchrepro {

// "step 7", "one of steps 5 to 7" or "step 7 or an earlier one"
std::string describe_failing_steps(const JobEndReport& job);

// Adds the op in which the job's error came out, or else the job's last op.
void add_ops_at_end(TextBlock& block, const JobEndReport& job);

// Adds the line that made each tensor which an op rejected.
void add_rejected_tensors(TextBlock& block, const std::vector<RejectedTensorReport>& tensors);

// Adds the tensors on the wrong device, the set-up problem, and the tensors that held the memory.
void add_circumstances(TextBlock& block, const JobEndReport& job, bool lists_largest = true);

// Adds what the job did after the error or the non-finite event.
void add_aftermath(TextBlock& block, const JobEndReport& job);

}  // namespace torchrepro

#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// Renders a Report as terminal text, for `replay`, `record` and other commands that show a
// diagnosis. The job's text is made safe to print. The rows on the parts of a Report are worded in
// origin_text.cpp, sample_text.cpp, job_end_text.cpp and non_finite_text.cpp.
namespace torchrepro {

// Renders a replay that the user asked for. Without a failure, the headline is about the replay.
TextBlock explain_replay(const Report& report);

// Renders a job that has just ended. Without a failure, the headline is about the job, and the rows
// claim no cause.
TextBlock explain_job(const Report& report);

// Adds the `scan` command that lists all samples with the same defect, if a scan may help.
void add_scan_command(TextBlock& block, const Report& report, const std::string& capture_path);

}  // namespace torchrepro

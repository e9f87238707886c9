#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/ranks.h"

// What `record` prints about the processes that failed. Each capture's name must be the path of its
// file.
namespace torchrepro {

// For the first process of `job`: its diagnosis, the lines on the others, and where its capture is.
// An error that no op had a part in gets two lines.
std::string describe_failed_process(std::span<const NamedCapture> job, const Diagnosis& diagnosis,
                                    const PeerFindings& findings);

// For a step that was saved on request: where it is, and how to verify it.
std::string describe_saved_step(const NamedCapture& step);

// One line for processes whose captures show no cause, beside one that is described in full.
std::string describe_other_captures(const std::vector<std::string>& paths);

// One line for a job that has failed after a device fault or an alarm that was described while it
// ran.
std::string describe_reported_capture(const NamedCapture& told);

// One line for a rank's alarm, after another rank's has been described.
std::string describe_repeated_non_finite(const std::string& path);

}  // namespace torchrepro

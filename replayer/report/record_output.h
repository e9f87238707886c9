#pragma once

#include <system_error>

#include "replayer/analysis/ranks.h"
#include "replayer/report/report.h"

// What `torchrepro record` prints about its job and the captures that it wrote. Each result is
// whole lines, and is safe to print. The name of each NamedCapture must be the path of its file.
namespace torchrepro {

// Describes the first process of `job`: its report, the other processes, and its capture. An error
// that no op had a part in gets only two lines.
std::string describe_failed_process(std::span<const NamedCapture> job, const Report& report,
                                    const PeerFindings& findings);

// Says where a step that was saved on request lies, and how to verify it.
std::string describe_saved_step(const NamedCapture& step);

// Lists the captures that show no cause, when another capture is described in full.
std::string describe_other_captures(const std::vector<std::string>& paths);

// Refers back to a capture that was described while the job still ran.
std::string describe_reported_capture(const NamedCapture& reported);

// Mentions one rank's non-finite event, after another rank's event has been described in full.
std::string describe_repeated_non_finite(const std::string& path);

// Says that a capture was written, but that reading or diagnosing it failed with this error.
std::string describe_unexplained_capture(const std::string& path, const std::string& error);

// Each of these says why a capture is missing, or will be.
enum class NoCaptureReason : uint8_t { kTorchNotImported, kFailedBeforeAnyOp, kNoProcessFailed };
std::string describe_no_capture(NoCaptureReason reason);
std::string describe_unsaved_step(int64_t step);
std::string describe_not_recording(const std::string& reason);
std::string describe_write_error(const std::string& error);
std::string describe_unwritable_folder(const std::string& folder, std::error_code error);

}  // namespace torchrepro
